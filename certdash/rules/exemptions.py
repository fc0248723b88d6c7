"""What is no cause for alarm although it looks like one, and annotations that cannot be followed.

The codes are ignored and invalid-annotation.
"""

import datetime as dt
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from certdash.discovery.snapshot import Declared, Location, Ref
from certdash.pki.certificates import printable
from certdash.rules.types import ExpiryStatus, Finding
from certdash.rules.wording import format_time

UNSEALS_ONLY = (
    "A newer sealing key is beside it, and Sealed Secrets still unseals with this one whatever its "
    "date. Keep this Secret."
)


class Exemptions:
    def __init__(self, locations: Sequence[Location], now: dt.datetime) -> None:
        self.declared: dict[Ref, tuple[str, Declared]] = {}  # with the key to report it on
        sealing = []
        for location in locations:
            declared = location.declared
            if declared and (location.ref not in self.declared or location.key_state != "none"):
                self.declared[location.ref] = location.key, declared
            if (owner := location.owner) and owner.part == "key" and location.certificates:
                sealing.append(location)
        self.ignored = {ref: d.ignored for ref, (_, d) in self.declared.items() if d.ignored}
        self.retired = retired_sealing_keys(sealing, now)

    def apply(self, findings: list[Finding]) -> list[Finding]:
        if not self.declared and not self.retired:
            return findings
        softened = map(self._soften, (*findings, *self._malformed()))
        return [*filter(None, softened), *self._reasons()]

    def correct(self, statuses: dict[tuple[Ref, str], ExpiryStatus]) -> None:
        for identity, status in statuses.items() if self.ignored or self.retired else ():
            is_ignored = identity[0] in self.ignored
            if is_ignored or identity[0] in self.retired:
                statuses[identity] = replace(status, quiet=True, renews=False, ignored=is_ignored)

    def _malformed(self) -> Iterator[Finding]:
        for ref, (key, declared) in self.declared.items():
            for name, problem in declared.problems:
                message = printable(f"The annotation {name} {problem}")
                yield Finding("invalid-annotation", "warning", message, ref, key, about=name)

    def _reasons(self) -> Iterator[Finding]:
        for ref, reason in self.ignored.items():
            message = f"This {ref.kind} is ignored, and sends no alert. The reason: {reason}"
            yield Finding("ignored", "info", message, ref, self.declared[ref][0])

    def _soften(self, finding: Finding) -> Finding | None:
        if finding.ref in self.retired and finding.deadline:
            if finding.code != "expired":
                return None
            message = f"The certificate expired on {format_time(finding.deadline)}. {UNSEALS_ONLY}"
            finding = replace(finding, severity="info", message=message, deadline=None)
        if finding.may_be_ignored and (reason := self.ignored.get(finding.ref)):
            message = f"Ignored ({reason}): {finding.message}"
            return replace(finding, severity="info", message=message, deadline=None)
        return finding


def retired_sealing_keys(keys: list[Location], now: dt.datetime) -> set[Ref]:
    """Only the newest key of a controller seals, and so only its date matters."""
    newest: dict[str, dt.datetime] = {}
    for key in keys:
        certificate, namespace = key.certificates[0], key.ref.namespace
        if key.key_state == "matches" and certificate.not_after > now:
            newest[namespace] = max(
                certificate.not_before, newest.get(namespace, certificate.not_before)
            )
    return {
        key.ref
        for key in keys
        if (start := newest.get(key.ref.namespace))
        and (key.certificates[0].not_before < start or key.certificates[0].not_after <= now)
    }
