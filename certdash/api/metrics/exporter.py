"""The series of x509-certificate-exporter, under its names and labels, plus `cluster`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from certdash.api.metrics.exposition import Gauge, Moment, labels
from certdash.discovery.webhooks import BUNDLE_KEY
from certdash.inventory.models import BundleEntry, Certificate, Location
from certdash.inventory.store.batches import batches
from certdash.pki.revocation import RevocationList
from certdash.pki.roots import public_roots

NAME_PARTS = ("C", "ST", "L", "O", "OU", "CN")
ATTRIBUTE = re.compile(r"([^=,+]+)=((?:\\.|[^\\,+])*)")
ESCAPED = re.compile(r"\\([^0-9A-Fa-f])")
NODE_FILE = re.compile(r"(?P<path>/.*?)(?:#(?P<kind>cluster|user)/(?P<name>.*))?")
COLUMNS = ("subject", "issuer", "serial", "not_before", "not_after", "is_ca", "key_sha256")
GAUGES = (  # the name, the field of Series and the help
    ("x509_cert_not_after", "not_after", "When the certificate expires, in Unix time."),
    ("x509_cert_not_before", "not_before", "When the certificate becomes valid, in Unix time."),
    ("x509_cert_expired", "expired", "1 if the certificate has expired."),
)


@dataclass(frozen=True, slots=True)
class Series:
    labels: str
    not_before: int
    not_after: int
    expired: int


def name_labels(prefix: str, name: str) -> dict[str, str]:
    """From RFC 4514 text, which runs backwards. Like Go, take the last CN but the first O or OU."""
    found: dict[str, str] = {}
    for part, text in ATTRIBUTE.findall(name):
        if part in NAME_PARTS and (part != "CN" or part not in found):
            found[part] = ESCAPED.sub(r"\1", text)
    return {f"{prefix}_{part}": text for part, text in found.items()}


def location_labels(cluster: str, kind: str, namespace: str, name: str, key: str) -> str:
    if kind == "Secret":
        return labels(cluster=cluster, secret_namespace=namespace, secret_name=name, secret_key=key)
    if kind == "ConfigMap":
        return labels(
            cluster=cluster, configmap_namespace=namespace, configmap_name=name, configmap_key=key
        )
    if kind == "Node" and (file := NODE_FILE.fullmatch(key)):
        return labels(
            cluster=cluster,
            node=name,
            filename=file["path"].rpartition("/")[2],
            filepath=file["path"],
            embedded_kind=file["kind"] or "",
            embedded_key=file["name"] or "",
        )
    return labels(
        cluster=cluster,
        cabundle_resource_kind=kind,
        cabundle_resource_name=name,
        cabundle_entry="" if key == BUNDLE_KEY else key.removesuffix(f"/{BUNDLE_KEY}"),
        **({"cabundle_resource_namespace": namespace} if namespace else {}),
    )


@cache
def public_root_keys() -> frozenset[str]:
    return frozenset(root.key_sha256 for root in public_roots())


def _series_by_certificate(fingerprints: set[str], moment: Moment) -> dict[str, Series]:
    # A copy of the public roots in each namespace would be 150 series each, and nobody's to renew.
    public = public_root_keys()
    issuer_labels = cache(partial(name_labels, "issuer"))
    stored = Certificate.objects.values_list("pk", *COLUMNS)
    rows = (row for batch in batches(fingerprints) for row in stored.filter(pk__in=batch))
    found = {}
    for sha256, subject, issuer, serial, start, end, is_ca, key in rows:
        if not (is_ca and key in public):
            names = name_labels("subject", subject) | issuer_labels(issuer)
            written = labels(serial_number=str(int(serial, 16)), **names)
            times = int(start.timestamp()), int(end.timestamp())
            found[sha256] = Series(written, *times, expired=int(moment.is_after(end)))
    return found


def series_by_bundle(digests: set[str], moment: Moment) -> dict[str, list[Series]]:
    entries = BundleEntry.objects.order_by("bundle", "position").values_list(
        "bundle", "certificate"
    )
    rows = [row for batch in batches(digests) for row in entries.filter(bundle__in=batch)]
    certificates = _series_by_certificate({sha256 for _, sha256 in rows}, moment)
    bundles: dict[str, dict[str, Series]] = defaultdict(dict)
    for bundle, sha256 in rows:
        if one := certificates.get(sha256):
            if one.labels in bundles[bundle]:
                # Prometheus would drop the second of two series with the same labels.
                one = replace(one, labels=f"{one.labels},{labels(discriminator=sha256[:8])}")
            bundles[bundle][one.labels] = one
    return {bundle: list(series.values()) for bundle, series in bundles.items()}


def families(locations: list[Any], moment: Moment) -> Iterator[Gauge]:
    bundles = series_by_bundle({row.bundle for row in locations if row.bundle}, moment)
    labelled = [
        (location_labels(row.cluster__name, row.kind, row.namespace, row.name, row.key), series)
        for row in locations
        if (series := bundles.get(row.bundle))
    ]
    for name, field, meaning in GAUGES:
        samples = [
            (f"{where},{one.labels}", getattr(one, field))
            for where, series in labelled
            for one in series
        ]
        yield Gauge(name, meaning, samples)
    yield from revocation_families([row.pk for row in locations if row.has_lists], moment)


def revocation_families(location_ids: list[int], moment: Moment) -> Iterator[Gauge]:
    stored = Location.objects.select_related("cluster")
    rows = (row for batch in batches(location_ids) for row in stored.filter(pk__in=batch))
    series: dict[str, RevocationList] = {}
    for row in rows:
        where = location_labels(row.cluster.name, row.kind, row.namespace, row.name, row.key)
        for crl in row.details.revocation_lists:
            own = labels(crl_number=crl.number, **name_labels("issuer", crl.issuer))
            written = f"{where},{own}".rstrip(",")
            if series.setdefault(written, crl) != crl:
                series[f"{written},{labels(discriminator=crl.sha256[:8])}"] = crl
    ends = [(written, crl.next_update) for written, crl in series.items() if crl.next_update]
    yield Gauge(
        "x509_crl_next_update",
        "When the revocation list expires, in Unix time.",
        ((written, int(end.timestamp())) for written, end in ends),
    )
    yield Gauge(
        "x509_crl_this_update",
        "When the revocation list was issued, in Unix time.",
        ((written, int(crl.this_update.timestamp())) for written, crl in series.items()),
    )
    yield Gauge(
        "x509_crl_number",
        "The revocation list's number, or 0 if it has none.",
        ((written, float(crl.number or 0)) for written, crl in series.items()),
    )
    yield Gauge(
        "x509_crl_stale",
        "1 if the revocation list has expired.",
        ((written, int(moment.is_after(end))) for written, end in ends),
    )
