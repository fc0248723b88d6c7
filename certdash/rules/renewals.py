"""Rules about what keeps a certificate from being issued: issuance-failing and its like."""

import datetime as dt
from collections.abc import Iterator

from msgspec.structs import replace

from certdash.discovery.snapshot import BrokenReference, Ref, RenewalFault, Snapshot
from certdash.pki.certificates import printable
from certdash.rules.types import ExpiryStatus, Finding
from certdash.rules.wording import format_time

# An ACME order with a DNS challenge can take many minutes.
ISSUANCE_TIME = dt.timedelta(minutes=30)
CERTIFICATE_KEYS = ("certificate", "tls.crt")  # the first is Vault's
INSPECT = "Check its CertificateRequests and events."
# By cause: the code, and what follows the Certificate's name.
WORDINGS = {
    "failed": ("issuance-failing", f"could not be issued{{detail}}. {INSPECT}"),
    "not-ready": ("issuance-failing", f"is not Ready{{detail}}. {INSPECT}"),
    "issuing": ("issuance-failing", f"is still waiting to be issued{{since}}{{detail}}. {INSPECT}"),
    "unseen": ("issuance-failing", "has had no status{since}. Check that cert-manager is running."),
    "vault": ("issuance-failing", "could not be issued{detail}. Check its events."),
    "shared": (
        "shared-secret",
        "is one of several Certificates that write {secret}{detail}. cert-manager renews only "
        "one of them, or lets them overwrite each other. Give each its own secretName.",
    ),
    "issuer-missing": (
        "issuer-not-ready",
        "cannot be issued or renewed, because {issuer} does not exist. Create it, or correct "
        "issuerRef.",
    ),
    "issuer-not-ready": (
        "issuer-not-ready",
        "cannot be issued or renewed, because {issuer} is not Ready{detail}. Fix the issuer.",
    ),
    "staging": (
        "staging-issuer",
        "is issued by {issuer}, which uses an ACME staging server that no client trusts. Point "
        "issuerRef at a production issuer.",
    ),
}


class RenewalFaults:
    def __init__(self, snapshot: Snapshot, now: dt.datetime) -> None:
        every = snapshot.renewal_faults
        self.faults = [f for f in every if not f.since or now - f.since > ISSUANCE_TIME]
        self.failing = {fault.secret for fault in self.faults}
        # The Secrets that an ordinary issuance is about to write, and that may not exist yet.
        self.awaited = {fault.secret for fault in every} - self.failing
        stored = snapshot.locations if self.faults else ()
        # Each failing Secret's key for its certificate.
        self.stored = {
            loc.ref: loc.key
            for loc in stored
            if loc.ref in self.failing and loc.key in CERTIFICATE_KEYS
        }

    def findings(self) -> Iterator[Finding]:
        for fault in self.faults:
            code, message = describe(fault)
            # On the Secret where there is one, so that its row shows the warning.
            ref, key = fault.ref, ""
            if fault.secret and fault.secret in self.stored:
                ref, key = fault.secret, self.stored[fault.secret]
            yield Finding(code, "warning", printable(message), ref, key, about=str(fault.ref))

    def is_about_to_fix(self, broken: BrokenReference) -> bool:
        return broken.reason == "absent" and broken.target in self.awaited

    def correct(self, statuses: dict[tuple[Ref, str], ExpiryStatus]) -> None:
        """Neither a failing certificate nor a copy of it renews itself."""
        failing = {statuses[identity].primary for identity in self.stored.items()}
        for identity, status in statuses.items() if self.failing else ():
            if identity[0] in self.failing:
                status = statuses[identity] = replace(status, issuance_fails=True)
            if status.renews and (status.primary in failing or status.limited_by in failing):
                statuses[identity] = replace(status, renews=False)


def describe(fault: RenewalFault) -> tuple[str, str]:
    detail = f" ({fault.detail})" if fault.detail else ""
    if fault.ref == fault.issuer:
        return "issuer-not-ready", f"{fault.ref} is not Ready{detail}, so it issues nothing."
    code, wording = WORDINGS[fault.cause]
    since = f" since {format_time(fault.since)}" if fault.since else ""
    rest = wording.format(detail=detail, since=since, secret=fault.secret, issuer=fault.issuer)
    return code, f"{fault.ref} {rest}"
