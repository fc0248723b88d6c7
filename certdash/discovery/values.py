"""Parses the objects that store certificates. Their values go no further than this module."""

import binascii
import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from certdash.discovery import reloader
from certdash.discovery.annotations import read_annotations
from certdash.discovery.budgets import Refused, read_values, unread_object
from certdash.discovery.changes import with_change_times, with_object_times
from certdash.discovery.keystores import Attempt, open_keystores
from certdash.discovery.markers import identify
from certdash.discovery.objects import ApiObject, Unstructured, text, texts
from certdash.discovery.pairing import Keyring
from certdash.discovery.records import CertificateObject, Dependency, Records, Use, shared
from certdash.discovery.signs import Markers
from certdash.discovery.snapshot import EMPTY, LEFT_EMPTY, ONLY_A_CA, PUBLIC_KEY, Location, Ref
from certdash.discovery.split_keys import lone_keys
from certdash.pki.budget import FREE_BYTES
from certdash.pki.gopem import View
from certdash.pki.loading import odd_key_view
from certdash.pki.reading import Contents, Reader

HELM_RELEASE = "helm.sh/release.v1"
TLS_TYPE = "kubernetes.io/tls"
PUBLIC_KEY_LABEL = re.compile(rb"-----BEGIN (RSA )?PUBLIC KEY-----")
ROUTE_FIELDS = ("certificate", "key", "caCertificate", "destinationCACertificate")
ROUTE_VIAS = {"destinationCACertificate": "route-backend-ca"}
NOT_BASE64 = (
    "The value is not base64, so Kubernetes would refuse it; use stringData for plain text."
)

# None stands for a value that should be base64 and is not, which only a manifest can have.
Values = Mapping[str, bytes | None]


class DataObject(ApiObject):
    """A Secret or a ConfigMap."""

    type: str = ""
    immutable: bool = False
    data: dict[str, Any] = {}
    binary_data: dict[str, Any] = {}
    string_data: dict[str, Any] = {}


def from_base64(value: str) -> bytes | None:
    try:
        return binascii.a2b_base64(value.replace("\n", "").replace("\r", ""), strict_mode=True)
    except ValueError:
        return None


def decoded(data: dict[str, Any]) -> dict[str, bytes | None]:
    return {key: from_base64(value) for key, value in data.items() if isinstance(value, str)}


def encoded(data: dict[str, Any]) -> dict[str, bytes | None]:
    return {key: value.encode() for key, value in data.items() if isinstance(value, str)}


def values_of(kind: str, item: DataObject) -> dict[str, bytes | None]:
    if kind == "Secret":
        return decoded(item.data) | encoded(item.string_data)
    return encoded(item.data) | decoded(item.binary_data)


def parse_secret(
    ref: Ref, secret: DataObject, reader: Reader, attempt: Attempt | None = None
) -> Records:
    if secret.type == HELM_RELEASE:
        return ()
    values = values_of("Secret", secret)
    if secret.type == TLS_TYPE:
        values.setdefault("tls.crt", b"")
    # An empty ca.crt is how cert-manager says that a public CA signed.
    expected = {key for key, value in values.items() if key.endswith(".crt") and value != b""}
    return data_records(ref, secret, values, reader, expected | {"tls.crt"}, attempt)


def read_pairs_ahead(secrets: Sequence[DataObject], reader: Reader) -> None:
    """Only fills the reader's cache. One parser at a time stays in the processor's cache."""
    for key in ("tls.crt", "tls.key"):
        for secret in secrets:
            value = secret.data.get(key)
            if isinstance(value, str) and len(value) <= FREE_BYTES // 2:
                with suppress(Exception):  # it comes up again, where it can name its object
                    reader.read(from_base64(value) or b"")


def parse_config_map(
    ref: Ref, config_map: DataObject, reader: Reader, attempt: Attempt | None = None
) -> Records:
    values = values_of("ConfigMap", config_map)
    return data_records(ref, config_map, values, reader, (), attempt)


def data_records(
    ref: Ref,
    item: DataObject,
    values: Values,
    reader: Reader,
    expected: Container[str],
    attempt: Attempt | None,
) -> Records:
    try:
        found = read_values(values, reader)
    except Refused as refused:
        return object_records(ref, item, unread_object(ref, values, refused), frozenset(values))
    locations = find_locations(ref, values, reader, expected, attempt, found)
    for at, location in enumerate(locations):
        if location.problems == (EMPTY,) and is_optional(location.key, item, values):
            locations[at] = replace(location, problems=(LEFT_EMPTY,))
    records = object_records(ref, item, locations, frozenset(values))
    return (*records, *lone_keys(ref, found, locations))


def is_optional(key: str, item: DataObject, values: Values) -> bool:
    """Charts render the keys of a feature that is off, but then its private key is empty too."""
    private_key = values.get(f"{key.removesuffix('.crt')}.key") or b""
    return not private_key.strip() and (key, item.type) != ("tls.crt", TLS_TYPE)


def parse_route(ref: Ref, route: Unstructured, reader: Reader) -> Records:
    """An OpenShift Route holds its PEM inline, or names a Secret."""
    inline = {name: value for name in ROUTE_FIELDS if (value := text(route.spec, f"tls.{name}"))}
    locations = find_locations(ref, encoded(inline), reader, inline.keys() - {"key"})
    hosts = tuple(texts(route.spec, "host"))
    deps = [
        Dependency(
            ref,
            ROUTE_VIAS.get(loc.key, "route"),
            (loc.key,),
            hosts=hosts if loc.key == "certificate" else (),
        )
        for loc in locations
    ]
    for name in texts(route.spec, "tls.externalCertificate.name"):
        secret = Ref("Secret", ref.namespace, name)
        deps.append(Dependency(secret, "route", ("tls.crt",), hosts=hosts))
    return (*(Use(dep, ref) for dep in deps), *object_records(ref, route, locations))


def find_locations(
    ref: Ref,
    values: Values,
    reader: Reader,
    expected: Container[str] = (),
    attempt: Attempt | None = None,
    found: dict[str, Contents] | None = None,
) -> list[Location]:
    """A key in `expected` ought to hold a certificate, and is reported if it does not."""
    try:
        found = found or read_values(values, reader)
    except Refused as refused:
        return unread_object(ref, values, refused)
    passwords = open_keystores(ref, values, found, reader, attempt)
    keyring, locations = Keyring(found), []
    for key, contents in sorted(found.items()):
        if contents:
            state, private_key = keyring.pairing(key)
            locations.append(
                Location(
                    ref,
                    shared(key),
                    contents.certificates,
                    contents.format,
                    contents.problems,
                    contents.locked,
                    state,
                    private_key if state != "none" else "",
                    keystore=contents.keystore,
                    passwords=passwords.get(key, ()),
                    revocation_lists=contents.revocation_lists,
                    paired=keyring.several_pairs(key, private_key),
                    go_view=contents.go_view,
                    go_key_view=key_view(key, private_key, found) if state != "none" else None,
                )
            )
        elif key in expected:
            locations.append(Location(ref, key, problems=(why_none(key, values, found),)))
    return locations


def key_view(key: str, private_key: str, found: Mapping[str, Contents]) -> View | None:
    """The key of tls.crt is taken from tls.key, even if tls.crt has one too."""
    name = "tls.key" if key == "tls.crt" and "tls.key" in found else private_key
    return odd_key_view(found[key], found[name])


def carries_only_a_ca(values: Values, found: Mapping[str, Contents]) -> bool:
    """The type kubernetes.io/tls demands both tls.crt and tls.key, even if they are left empty."""
    is_blank = all(values.get(key, b"") in (b"", b"\n") for key in ("tls.crt", "tls.key"))
    return is_blank and any(each.is_ca for loc in found.values() for each in loc.certificates)


def why_none(key: str, values: Values, found: Mapping[str, Contents]) -> str:
    if key == "tls.crt" and carries_only_a_ca(values, found):
        return ONLY_A_CA
    if (value := values[key]) is None:
        return NOT_BASE64
    if found[key].has_key:
        return "The value holds a private key where the certificate should be."
    if PUBLIC_KEY_LABEL.search(value):
        return PUBLIC_KEY
    return "The value holds no certificate." if value.strip() else EMPTY


def object_records(
    ref: Ref, item: ApiObject, locations: list[Location], keys: frozenset[str] = frozenset()
) -> Records:
    if not locations:
        return ()
    meta = item.metadata
    annotations, managers = meta.annotations(), meta.managers()
    names = frozenset(manager.manager for manager in managers)
    references = meta.owner_references
    markers = Markers(ref, meta.labels, annotations, references, names, keys, locations)
    owner = shared(identify(markers))
    declared = read_annotations(annotations, keys) if annotations else None
    labels = shared(tuple(sorted(meta.labels.items())))
    if isinstance(item, DataObject):
        immutable, add_change_times = item.immutable, with_change_times
    else:
        immutable, add_change_times = False, with_object_times
    complete = [
        replace(
            location,
            immutable=immutable,
            created_at=meta.creation_timestamp,
            labels=labels,
            owner=owner,
            declared=declared,
        )
        for location in add_change_times(locations, meta.creation_timestamp, managers)
    ]
    ignored = annotations.get(reloader.IGNORE) == "true"
    matched = annotations.get(reloader.MATCH) == "true"
    return (CertificateObject(ref, tuple(complete), ignored, matched, keys=shared(keys)),)
