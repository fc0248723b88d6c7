"""A new set of certificates for mutual TLS, made before the software that will use it.

A new preset is one Preset and a line in PRESETS.
"""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from certdash.discovery.names import check_key, check_name, check_namespace
from certdash.discovery.snapshot import Ref
from certdash.discovery.values import TLS_TYPE
from certdash.errors import UsageError
from certdash.pki import issuing
from certdash.pki.issuing import Pair
from certdash.pki.names import refuse_urls
from certdash.rotation.goals import CreateSecrets, NewSecret

MOST_NAMES = 100
MOST_DAYS = 3650
KEY_TYPES = ("EC", "RSA", "Ed25519")
SLOT = re.compile(r"(?:([^/:]+)/)?([^/:]+)(?::([^,]+)(?:,(.+))?)?")


@dataclass(frozen=True)
class Part:
    label: str
    has_key: bool = True
    optional: bool = False


PARTS = {
    "server": Part("Server certificate and key"),
    "server-ca": Part("Server CA, for clients", has_key=False),
    "server-signer": Part("Server CA with its key", optional=True),
    "client": Part("Client certificate and key"),
    "client-ca": Part("Client CA, for the server", has_key=False),
    "client-signer": Part("Client CA with its key", optional=True),
}


@dataclass(frozen=True)
class Slot:
    """Where one part of the set is stored."""

    name: str
    certificate_key: str = "tls.crt"
    private_key: str = "tls.key"
    namespace: str = ""  # default: the set's

    def changed(self, text: str) -> "Slot":
        """As `[NAMESPACE/]NAME[:CERT_KEY[,KEY_KEY]]` says; what it leaves out stays."""
        parts = SLOT.fullmatch(text)
        if not parts:
            raise UsageError(f"{text[:100]!r} is not [NAMESPACE/]NAME[:CERT_KEY[,KEY_KEY]].")
        namespace, name, certificate_key, private_key = parts.groups()
        return Slot(
            name,
            certificate_key or self.certificate_key,
            private_key or self.private_key,
            namespace or self.namespace,
        )


@dataclass(frozen=True)
class Preset:
    title: str
    summary: str
    slots: Mapping[str, Slot]
    namespace: str = ""
    service: str = ""  # whose in-cluster names the server's certificate always carries
    fixed: tuple[str, ...] = ()  # the parts that the software looks for under these very names
    notes: tuple[str, ...] = ()


AGONES = Preset(
    title="Agones allocator",
    summary="The allocator's Secrets, kept outside Helm so that no upgrade replaces them.",
    namespace="agones-system",
    service="agones-allocator",
    slots={
        "server": Slot("allocator-tls"),
        "server-ca": Slot("allocator-tls-ca", "tls-ca.crt"),
        # Apart from the two above and below, which clients fetch and the allocator mounts.
        "server-signer": Slot("allocator-tls-signer"),
        "client": Slot("allocator-client.default", namespace="default"),
        "client-ca": Slot("allocator-client-ca", "client-ca.crt"),
        "client-signer": Slot("allocator-client-signer"),
    },
    fixed=("server", "client-ca"),
    notes=(
        "Install the chart with: --set agones.allocator.disableSecretCreation=true "
        "--set agones.allocator.generateTLS=false",
        "The first value leaves these Secrets to you; the second keeps every upgrade from "
        "restarting the allocator.",
        "Clients outside the cluster check the address that they connect to, so the server's names "
        "must include the load balancer's host name or IP address.",
    ),
)
MUTUAL_TLS = Preset(
    title="Mutual TLS",
    summary="A server and a client certificate, each under a private CA of its own.",
    slots={
        "server": Slot("server-tls"),
        "server-ca": Slot("server-ca", "ca.crt"),
        "server-signer": Slot("server-signer"),
        "client": Slot("client-tls"),
        "client-ca": Slot("client-ca", "ca.crt"),
        "client-signer": Slot("client-signer"),
    },
)
PRESETS = {"agones": AGONES, "mtls": MUTUAL_TLS}


@dataclass(frozen=True)
class SetOptions:
    """A preset, and what its user chose."""

    preset: Preset
    namespace: str
    names: Sequence[str] = ()
    slots: Mapping[str, Slot | None] = field(default_factory=dict)  # None: not stored
    days: int = 365
    key_type: str = "EC"

    def placed(self) -> Iterator[tuple[str, Ref, Slot]]:
        for part, slot in {**self.preset.slots, **self.slots}.items():
            if slot:
                yield part, Ref("Secret", slot.namespace or self.namespace, slot.name), slot
            elif not PARTS[part].optional:
                raise UsageError(f"{PARTS[part].label}: name the Secret to store it in.")

    def server_names(self) -> list[str]:
        service = f"{self.preset.service}.{self.namespace}.svc"
        inside = [service, f"{service}.cluster.local"] if self.preset.service else []
        return [*self.names, *inside]


def new_set(options: SetOptions, now: dt.datetime) -> CreateSecrets:
    check(options)
    pairs = issue(options, now)
    contents: dict[Ref, dict[str, bytes]] = defaultdict(dict)
    for part, ref, slot in options.placed():
        values = [(slot.certificate_key, pairs[part].chain_pem)]
        if PARTS[part].has_key:
            values.append((slot.private_key, pairs[part].key_pem))
        for key, value in values:
            if contents[ref].setdefault(check_key(key), value) != value:
                raise UsageError(f"Two parts of the set would go into {key} of {ref}; rename one.")
    secrets = tuple(NewSecret(ref, data, secret_type(data)) for ref, data in contents.items())
    title = f"Create the {options.preset.title} certificates in {options.namespace}"
    return CreateSecrets(secrets, title, tuple(notes(options, pairs["server"])))


def check(options: SetOptions) -> None:
    check_namespace(options.namespace)
    for _, ref, _ in options.placed():
        check_namespace(ref.namespace)
        check_name(ref.name)
    refuse_urls(options.names)
    if not 0 < len(options.server_names()) <= MOST_NAMES:
        raise UsageError(f"Give the server from 1 to {MOST_NAMES} host names or addresses.")
    if not 0 < options.days <= MOST_DAYS:
        raise UsageError(f"The lifetime must be from 1 to {MOST_DAYS} days.")


def issue(options: SetOptions, now: dt.datetime) -> dict[str, Pair]:
    pairs = {}
    stem = options.preset.service or options.namespace[:50]
    for side, names in (("server", options.server_names()), ("client", [])):
        ca = issuing.new_ca(f"{stem} {side} CA", now, key_type=options.key_type)
        pairs[f"{side}-ca"] = pairs[f"{side}-signer"] = ca
        pairs[side] = issuing.new_leaf(
            names[0] if names else f"{stem} client",
            names,
            ca,
            now,
            usages=[f"{side}Auth"],
            lifetime=dt.timedelta(days=options.days),
            key_type=options.key_type,
        )
    return pairs


def secret_type(data: Mapping[str, bytes]) -> str:
    return TLS_TYPE if {"tls.crt", "tls.key"} <= data.keys() else "Opaque"


def notes(options: SetOptions, server: Pair) -> Iterator[str]:
    leaf, preset = server.certificate, options.preset
    yield f"The server's certificate is for {', '.join(leaf.names)}, until {leaf.not_after.date()}."
    yield from preset.notes
    placed = {part: (ref, slot) for part, ref, slot in options.placed()}
    for part in preset.fixed:
        (ref, slot), usual = placed[part], preset.slots[part]
        if ref.namespace != options.namespace or replace(slot, namespace="") != usual:
            yield (
                f"The chart's defaults expect {usual.name} ({usual.certificate_key}) in "
                f"{options.namespace}, and may not find {ref} ({slot.certificate_key})."
            )
    for side in ("server", "client"):
        if f"{side}-signer" not in placed:
            yield f"The {side} CA's key is discarded, so the next rotation needs a new CA."
