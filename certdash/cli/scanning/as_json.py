"""`--format json`. Scripts depend on these names: add to them, never change them."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from certdash.cli.scanning.report import Entry, Report, location_fields
from certdash.discovery.objects import Json
from certdash.discovery.owners import explain, why_never_rotated
from certdash.discovery.snapshot import Consumer, Location, Owner
from certdash.pki.signatures import signature_algorithm
from certdash.rules.blast import BlastRadii
from certdash.rules.outlook import failure_date
from certdash.rules.stale import stale_pods

CERTIFICATE_FIELDS = (
    *("sha256", "subject", "issuer", "names", "not_before", "not_after", "is_ca", "label"),
    *("serial", "key_type", "key_bits", "key_sha256", "signature_hash", "usages"),
)
REVOCATION_LIST_FIELDS = ("sha256", "issuer", "this_update", "next_update", "number", "revoked")
BATCH = 20
# JSON escapes the controls below 0x20, but a terminal obeys these as well.
HIGH_CONTROLS = re.compile(rb"\xc2([\x80-\x9f])")


def write(report: Report) -> None:
    """An item to a line, written as they are made: a large result is never held whole."""
    out = sys.stdout.buffer
    out.write(b'{"scanned_at": ' + encode(report.now.replace(microsecond=0)))
    sections: dict[str, Iterable[Json]] = {
        "certificates": certificates(report),
        "locations": (location_json(entry, report) for entry in report.entries()),
        "findings": findings(report),
        "endpoints": endpoints(report),
    }
    for name, items in sections.items():
        out.write(f',\n"{name}": ['.encode())
        lines, lead = map(encode, items), b"\n  "
        while batch := list(islice(lines, BATCH)):
            out.write(lead + b",\n  ".join(batch))
            lead = b",\n  "
        out.write(b"\n]")
    out.write(b"}\n")


def encode(value: object) -> bytes:
    encoded = msgspec.json.encode(value)
    if encoded.isascii():
        return encoded
    return HIGH_CONTROLS.sub(lambda found: b"\\u00" + found[1].hex().encode(), encoded)


def certificates(report: Report) -> Iterator[Json]:
    radii = BlastRadii(report.snapshots, report.assessments)
    for sha256, certificate in report.shown_certificates().items():
        yield {
            **{name: getattr(certificate, name) for name in CERTIFICATE_FIELDS},
            "signature_algorithm": signature_algorithm(certificate.der),
            "issued_by": report.issuers.get(sha256, ()),
            "blast_radius": radii.of(sha256),
        }


def location_json(entry: Entry, report: Report) -> Json:
    location, status, ref = entry.location, entry.status, entry.location.ref
    outlook = entry.outlook
    is_read = location.certificates or location.locked or location.revocation_lists
    return location_fields(entry.cluster, ref, location.key) | {
        "certificates": [certificate.sha256 for certificate in location.certificates],
        "revocation_lists": [
            {name: getattr(each, name) for name in REVOCATION_LIST_FIELDS}
            for each in location.revocation_lists
        ],
        "owner": owner_json(location.owner, ref.kind) if location.owner else None,
        "consumers": [consumer_json(each, location, report) for each in location.consumers],
        "format": location.format if is_read else None,
        "private_key": location.private_key or None,
        "key_holder": location.key_holder,
        "role": outlook.role,
        "key_state": location.key_state,
        "locked": location.locked,
        "passwords_from": [str(each) for each in location.passwords],
        "immutable": location.immutable,
        "ignored": (location.declared and location.declared.ignored) or None,
        "never_rotate": why_never_rotated(location.owner, location.declared) or None,
        "literal": location.literal or None,
        "other_values": [
            {"certificates": [each.sha256 for each in version.certificates], "pods": version.pods}
            for version in location.earlier
        ],
        "effective_expiry": status.expires_at,
        "limited_by": status.limited_by or None,
        "fails_at": failure_date(outlook.fails_at, outlook.fault, report.now),
        "fails_with": None if outlook.fault else outlook.fails_with or None,
        "fault": outlook.fault or None,
        "contact": report.contact(entry.cluster, ref.namespace) or None,
        "changed_after": location.changed_after,
        "changed_before": location.changed_before,
    }


def owner_json(owner: Owner, kind: str) -> Json:
    return {
        "manager": owner.manager,
        "name": owner.name,
        "renews": owner.renews,
        "renewal_due": owner.renewal_due,
        "direct_write": owner.direct_write,
        "source": owner.source,
        "explanation": explain(owner, kind),
    }


def consumer_json(consumer: Consumer, location: Location, report: Report) -> Json:
    return {
        "kind": consumer.ref.kind,
        "namespace": consumer.ref.namespace,
        "name": consumer.ref.name,
        "via": consumer.via,
        "workload": consumer.workload,
        "container": consumer.container or None,
        "mount_path": consumer.mount_path or None,
        "sub_path": consumer.sub_path or None,
        "hosts": consumer.hosts,
        "uptake": consumer.update_mode,
        "reloader": consumer.reloader,
        "running_pods": len(consumer.pods),
        "stale_pods": [
            {"name": each.pod.name, "started_at": each.pod.started_at, "certainty": each.certainty}
            for each in stale_pods(location, consumer, report.now)
        ],
    }


def findings(report: Report) -> Iterator[Json]:
    for cluster, finding in report.shown_findings():
        yield {
            "code": finding.code,
            "severity": finding.severity,
            "message": finding.message,
            **location_fields(cluster, finding.ref, finding.key),
            "sha256": finding.sha256 or None,
            "deadline": finding.deadline,
            "contact": report.contact(cluster, finding.ref.namespace) or None,
        }


def endpoints(report: Report) -> Iterator[Json]:
    for cluster, probe in report.probes:
        yield {
            "cluster": cluster,
            "kind": probe.ref.kind,
            "namespace": probe.ref.namespace,
            "name": probe.ref.name,
            "port": probe.port,
            "server_name": probe.server_name,
            "certificates": [certificate.sha256 for certificate in probe.certificates],
            "error": probe.error or None,
        }
