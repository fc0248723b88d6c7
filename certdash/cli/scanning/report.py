"""The result of a scan, whatever format it is printed in."""

import datetime as dt
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from certdash.discovery.objects import Json
from certdash.discovery.snapshot import Location, Ref, Snapshot
from certdash.pki.certificates import Certificate
from certdash.pki.chains import id_of
from certdash.rules.assess import assess
from certdash.rules.blast import certificates_of
from certdash.rules.types import Assessment, ExpiryStatus, Finding, Outlook

MOST_ISSUERS = 10  # of the certificates with an issuer's key, those that last longest
RANKS = {"info": 0, "warning": 1, "critical": 2}
# A warning with one of these codes may hide a critical finding.
UNCHECKED = {
    "scan-incomplete",
    "locked-keystore",
    "over-budget",
    "unreadable",
    "chain-unchecked",
    "not-checked",
    "agent-silent",
}


class Entry(NamedTuple):
    cluster: str
    location: Location
    status: ExpiryStatus
    findings: list[Finding]  # worst first
    outlook: Outlook

    @property
    def is_problem(self) -> bool:
        """An unknown expiry is one too."""
        is_unknown = not (self.status.expires_at or self.status.ignored or self.location.removed)
        return is_unknown or any(finding.severity != "info" for finding in self.findings)


class Report:
    def __init__(
        self,
        snapshots: list[Snapshot],
        now: dt.datetime,
        published_keys: Iterable[str],
        extra_findings: Mapping[str, list[Finding]],
        problems_only: bool = False,
    ) -> None:
        """`extra_findings` are those, by cluster, that no snapshot alone can show."""
        self.snapshots, self.now, self.extra_findings = snapshots, now, extra_findings
        self.problems_only = problems_only
        self.contacts = {snapshot.cluster: snapshot.contacts for snapshot in snapshots}
        # Copies of a bundle share one tuple, so each is gone through once.
        bundles = {id(h.certificates): h.certificates for s in snapshots for h in s.locations}
        self.certificates = {c.sha256: c for bundle in bundles.values() for c in bundle}
        self.probes = [
            (s.cluster, p) for s in snapshots for p in s.probes if p.purpose != "kubeconfig"
        ]
        self.certificates |= {c.sha256: c for _, probe in self.probes for c in probe.certificates}
        shared_cas = [c for c in self.certificates.values() if c.may_sign] if snapshots[1:] else []
        self.assessments = [
            assess(snapshot, now, known_cas=shared_cas, published_keys=published_keys)
            for snapshot in snapshots
        ]
        links = {sha256: ca for each in self.assessments for sha256, ca in each.issuers.items()}
        forms: dict[str, list[str]] = {each: [] for each in links.values()}
        for ca in sorted(certificates_of(forms, snapshots), key=lambda c: (c.not_after, c.sha256)):
            forms[id_of(ca)].append(ca.sha256)
        shown = {ca: tuple(sorted(some[-MOST_ISSUERS:])) for ca, some in forms.items()}
        self.issuers = {sha256: shown[ca] for sha256, ca in links.items()}
        self.findings = [
            (snapshot.cluster, finding)
            for snapshot, assessment in zip(snapshots, self.assessments, strict=True)
            for finding in self.findings_of(snapshot, assessment)
        ]
        self.findings.sort(key=lambda found: -RANKS[found[1].severity])

    def findings_of(self, snapshot: Snapshot, assessment: Assessment) -> list[Finding]:
        return [*self.extra_findings.get(snapshot.cluster, ()), *assessment.findings]

    def shown_findings(self) -> list[tuple[str, Finding]]:
        return [each for each in self.findings if RANKS[each[1].severity] >= self.problems_only]

    def shown_certificates(self) -> dict[str, Certificate]:
        if not self.problems_only:
            return self.certificates
        wanted = {c.sha256 for entry in self.entries() for c in entry.location.certificates}
        wanted |= {finding.sha256 for _, finding in self.shown_findings()}
        wanted |= {c.sha256 for _, probe in self.probes for c in probe.certificates}
        return {sha256: each for sha256, each in self.certificates.items() if sha256 in wanted}

    def contact(self, cluster: str, namespace: str) -> str:
        return self.contacts[cluster].get(namespace, "")

    def counts(self) -> Counter[str]:
        """By severity. As on the pages, a finding counts once for all copies of a certificate."""
        distinct = {(f.severity, f.code, f.sha256 or n) for n, (_, f) in enumerate(self.findings)}
        return Counter(severity for severity, *_ in distinct)

    def count_at_least(self, severity: str) -> int:
        return sum(n for name, n in self.counts().items() if RANKS[name] >= RANKS[severity])

    def unchecked(self) -> list[str]:
        """The codes of the findings that say that something could not be checked."""
        return sorted({f.code for _, f in self.findings if f.severity != "info"} & UNCHECKED)

    def entries(self) -> Iterator[Entry]:
        for snapshot, assessment in zip(self.snapshots, self.assessments, strict=True):
            findings: dict[tuple[Ref, str], list[Finding]] = defaultdict(list)
            for finding in self.findings_of(snapshot, assessment):
                findings[finding.ref, finding.key].append(finding)
            for location in snapshot.locations:
                identity = location.identity
                status = assessment.statuses.get(identity) or ExpiryStatus()
                if status.issuance_fails and location.owner:
                    location = replace(location, owner=replace(location.owner, renews=False))
                own, outlook = findings.get(identity, []), assessment.outlooks[identity]
                entry = Entry(snapshot.cluster, location, status, own, outlook)
                if not self.problems_only or entry.is_problem:
                    yield entry


def location_fields(cluster: str, ref: Ref, key: str) -> Json:
    return {
        "cluster": cluster,
        "kind": ref.kind,
        "namespace": ref.namespace,
        "name": ref.name,
        "key": key,
    }
