"""Rules about dates: expired, expiring, chain-expires-first, renewal-overdue, not-yet-valid."""

import bisect
import datetime as dt
import itertools
from collections.abc import Iterator

from certdash.discovery.owners import FOLLOWERS
from certdash.discovery.snapshot import Owner
from certdash.pki.certificates import Certificate
from certdash.rules import bundles
from certdash.rules.cases import CLOCK_SKEW, CRITICAL_WITHIN, Case
from certdash.rules.trust import expiry
from certdash.rules.types import ExpiryStatus, Finding, Severity
from certdash.rules.wording import moment, some
from certdash.text import count

# A CA made in the same breath as its leaf, for as many days, expires a moment before it.
SAME_TIME = dt.timedelta(minutes=5)
RENEWAL_GRACE = dt.timedelta(hours=1)
# A copy in Git or a vault is restored if it is edited, but does not follow its original.
KEEP_COPIES_CURRENT = (*FOLLOWERS, "trust-manager", "operator", "kubernetes")


def standing(case: Case) -> ExpiryStatus:
    holding = case.holding
    if holding.leaf and not case.is_kubeconfig:
        return _standing_of(case, holding.leaf, case.limit(holding.leaf))
    if relied_on := [*filter(None, [holding.leaf]), *bundles.relied_on(case)]:
        lead, limit = min(((e, _limit(case, e)) for e in relied_on), key=lambda p: p[1].not_after)
        return _standing_of(case, lead, limit)
    if not holding.entries:
        return ExpiryStatus()
    next_up = bisect.bisect_right(holding.entries, case.scene.now, key=expiry)
    lead = holding.entries[min(next_up, len(holding.entries) - 1)]
    return ExpiryStatus(lead.sha256, lead.not_after, lead.sha256, holding.is_stock, quiet=True)


def _standing_of(case: Case, lead: Certificate, limit: Certificate) -> ExpiryStatus:
    owner = _renewer(case, lead)
    renews = (
        owner is not None
        and case.scene.now < limit.not_after
        and not is_overdue(lead, owner, case)
        and (limit is lead or _renews_in_time(case, lead, limit))
    )
    return ExpiryStatus(lead.sha256, limit.not_after, limit.sha256, renews=renews)


def _limit(case: Case, entry: Certificate) -> Certificate:
    """A CA in a bundle is trusted as it is, whatever becomes of its own issuer."""
    return entry if entry.may_sign else case.limit(entry)


def leaf_dates(case: Case) -> Iterator[Finding]:
    if leaf := case.holding.leaf:
        yield from _dates(case, leaf, case.limit(leaf))


def issuer_dates(case: Case) -> Iterator[Finding]:
    """A leaf that renews itself daily always expires before its CA, and would hide that date."""
    leaf, scene = case.holding.leaf, case.scene
    if not leaf or not case.holding.issuers or not _renewer(case, leaf):
        return
    for issuer in case.path(leaf):
        is_told = _expires_first(issuer, leaf) or issuer in scene.renewers
        is_near = scene.now < issuer.not_after <= case.horizon and not _is_young(case, issuer)
        if is_near and not is_told and issuer in case.holding.issuers:
            yield _expiring(case, issuer)


def _expires_first(issuer: Certificate, certificate: Certificate) -> bool:
    return certificate.not_after - issuer.not_after > SAME_TIME


def entry_dates(case: Case) -> Iterator[Finding]:
    for entry in bundles.relied_on(case) if case.holding.entries else ():
        yield from _dates(case, entry, _limit(case, entry))


def _dates(case: Case, certificate: Certificate, limit: Certificate) -> Iterator[Finding]:
    if certificate.not_before > case.scene.now + CLOCK_SKEW:
        yield _not_yet_valid(case, certificate)
    if _expires_first(limit, certificate):
        yield _chain_expires_first(case, certificate, limit)
    if certificate.not_after <= case.scene.now:
        yield _expired(case, certificate)
    elif owner := _renewer(case, certificate):
        if is_overdue(certificate, owner, case):
            yield _renewal_overdue(case, certificate, owner)
    elif certificate.not_after <= case.horizon and not _is_young(case, certificate):
        yield _expiring(case, certificate)


def _expired(case: Case, certificate: Certificate) -> Finding:
    when = certificate.not_after
    message = f"{_named(case, certificate)} expired on {moment(when)}. {_remedy(case, certificate)}"
    return case.finding("expired", "critical", message, certificate, deadline=when)


def _expiring(case: Case, certificate: Certificate) -> Finding:
    when = certificate.not_after
    message = f"{_named(case, certificate)} expires on {moment(when)}. {_remedy(case, certificate)}"
    return case.finding("expiring", case.scene.urgency(when), message, certificate, deadline=when)


def _not_yet_valid(case: Case, certificate: Certificate) -> Finding:
    severity: Severity = "warning"
    if certificate is not case.holding.leaf and len(case.holding.certificates) > 1:
        severity = "info"  # a CA handed out ahead of its time
    elif case.location.consumers:
        severity = "critical"
    message = (
        f"{_named(case, certificate)} is not valid until {moment(certificate.not_before)}, and "
        "clients refuse it until then. Put back the one before it, or check the issuer's clock."
    )
    return case.finding("not-yet-valid", severity, message, certificate)


def _chain_expires_first(case: Case, certificate: Certificate, issuer: Certificate) -> Finding:
    when, scene = issuer.not_after, case.scene
    is_near = when <= case.horizon and not _renews_in_time(case, certificate, issuer)
    message = (
        f"{certificate.label} is valid until {moment(certificate.not_after)}, but the CA above it, "
        f"{issuer.label}, {'expired' if when <= scene.now else 'expires'} on {moment(when)}, and "
        "that date counts. Renew the CA, or reissue the certificate from one that lasts."
    )
    severity = scene.urgency(when) if is_near else "info"
    return case.finding(
        "chain-expires-first", severity, message, issuer, about=certificate.sha256, deadline=when
    )


def _renews_in_time(case: Case, certificate: Certificate, issuer: Certificate) -> bool:
    """Whether the CA will be renewed, and the certificate reissued from it, before it expires."""
    own, issuers = _renewer(case, certificate), case.scene.renewers.get(issuer)
    if not own or not issuers or is_overdue(issuer, issuers, case):
        return False
    return (
        case.scene.now < issuer.not_after and renewal_due(certificate, own, case) < issuer.not_after
    )


def _renewer(case: Case, certificate: Certificate) -> Owner | None:
    """Who will replace this certificate here, unasked."""
    owner = case.location.owner
    if owner is None:
        return None
    if owner.renews and certificate is case.holding.leaf and case.location.key_state != "none":
        return owner
    if owner.renews or owner.manager in KEEP_COPIES_CURRENT:
        return case.scene.renewers.get(certificate)
    return None


def _is_young(case: Case, certificate: Certificate) -> bool:
    """A short-lived CA or copy that its owner refreshes is always within the days of warning."""
    owner = case.location.owner
    left = certificate.not_after - case.scene.now
    return bool(owner and owner.renews) and left > certificate.lifetime / 3


def renewal_due(certificate: Certificate, owner: Owner, case: Case) -> dt.datetime:
    """What the owner says, unless that speaks of another certificate; else two thirds through."""
    stated = owner.renewal_due
    if stated and certificate.not_before < stated < certificate.not_after:
        return stated
    notice = min(certificate.lifetime / 3, case.horizon - case.scene.now)
    return certificate.not_after - max(notice, dt.timedelta(0))


def is_overdue(certificate: Certificate, owner: Owner, case: Case) -> bool:
    due = renewal_due(certificate, owner, case)
    return case.scene.now - due > min(RENEWAL_GRACE, (certificate.not_after - due) / 4)


def _renewal_overdue(case: Case, certificate: Certificate, owner: Owner) -> Finding:
    due, when = renewal_due(certificate, owner, case), certificate.not_after
    is_close = when - case.scene.now <= min(CRITICAL_WITHIN, (when - due) / 2)
    source = owner.source
    is_local = source and source.namespace == case.location.ref.namespace
    message = (
        f"{_named(case, certificate)} was due for renewal by {owner.manager} on {moment(due)}, and "
        f"expires on {moment(when)}. Look at the status and events of "
        f"{source if is_local else owner.manager} to see why it is stuck."
    )
    severity: Severity = "critical" if is_close else "warning"
    return case.finding("renewal-overdue", severity, message, certificate, deadline=when)


def harmless_expiry(case: Case) -> Iterator[Finding]:
    """One note for all that has expired in a value and breaks nothing."""
    holding, now = case.holding, case.scene.now
    lapsed = [issuer for issuer in holding.issuers if issuer.not_after <= now]
    if lapsed and holding.leaf:
        lapsed = sorted(set(lapsed) - set(case.path(holding.leaf)), key=lambda each: each.sha256)
    expired = list(itertools.takewhile(lambda entry: entry.not_after <= now, holding.entries))
    lapsed += [entry for entry in expired if bundles.excuse(case, entry)]
    if lapsed:
        one = len(lapsed) == 1
        reason = "nothing here chains to" if holding.is_stock else "a successor has superseded"
        message = (
            f"{count(len(lapsed), 'certificate')} in this bundle {'has' if one else 'have'} "
            f"expired ({some([each.label for each in lapsed])}), but {reason} "
            f"{'it' if one else 'them'}. Tidy the bundle when convenient."
        )
        yield case.finding("expired", "info", message, lapsed[0], about="harmless")


def _named(case: Case, certificate: Certificate) -> str:
    return f"The {'CA' if case.is_authority(certificate) else 'certificate'} {certificate.label}"


def _remedy(case: Case, certificate: Certificate) -> str:
    owner = case.location.owner
    if owner and owner.renews and certificate.is_ca and certificate is not case.holding.leaf:
        return f"Renew this CA at its source, and have {owner.manager} refresh what it signed."
    if owner and owner.renews:
        return f"Find out why {owner.manager} has not replaced it, and renew it at the source."
    where = f" through {owner.manager}" if owner and owner.direct_write != "kept" else ""
    if case.is_authority(certificate):
        return f"Add its successor{where}, and reissue what it signed."
    if case.location.key_state == "none":
        return f"Replace it with the renewed certificate{where}."
    return f"Rotate it{where}."
