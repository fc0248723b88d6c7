"""Rules about dates: expired, expiring, chain-expires-first, renewal-overdue, not-yet-valid."""

import bisect
import datetime as dt
from collections.abc import Iterator

from certdash.discovery.owners import (
    INJECTED,
    advice,
    explain_location,
    manager_of,
    renewal_command,
    tool_name,
)
from certdash.discovery.snapshot import Owner
from certdash.pki.certificates import Certificate, printable
from certdash.rules import bundles
from certdash.rules.context import CLOCK_SKEW, LocationContext
from certdash.rules.schedules import is_overdue, renewal_due, renewer, renews_in_time
from certdash.rules.thresholds import CRITICAL_DAYS, DAY
from certdash.rules.trust import expiry
from certdash.rules.types import ExpiryStatus, Finding, Severity
from certdash.rules.wording import format_time, printable_list
from certdash.text import count

# A CA made together with its leaf, with the same lifetime, expires a moment before it.
SAME_TIME = dt.timedelta(minutes=5)


def expiry_status(ctx: LocationContext) -> ExpiryStatus:
    layout, store = ctx.layout, ctx.location.keystore
    if ctx.location.locked:  # whatever it shows, the rest may expire sooner
        return ExpiryStatus()
    if layout.leaf and not ctx.is_kubeconfig and not (store and store.trusted):
        return status_of(ctx, layout.leaf, ctx.limit(layout.leaf))
    if relied_on := [*filter(None, [layout.leaf]), *bundles.relied_on(ctx)]:
        primary, limit = min(((e, _limit(ctx, e)) for e in relied_on), key=lambda p: p[1].not_after)
        return status_of(ctx, primary, limit)
    if not layout.entries:
        return ExpiryStatus()
    next_up = bisect.bisect_right(layout.entries, ctx.cluster.now, key=expiry)
    primary = layout.entries[min(next_up, len(layout.entries) - 1)]
    return ExpiryStatus(
        primary.sha256, primary.not_after, primary.sha256, layout.is_stock, quiet=True
    )


def status_of(ctx: LocationContext, primary: Certificate, limit: Certificate) -> ExpiryStatus:
    owner = renewer(ctx, primary)
    renews = (
        owner is not None
        and ctx.cluster.now < limit.not_after
        and not is_overdue(primary, owner, ctx)
        and (limit is primary or renews_in_time(ctx, primary, limit))
    )
    return ExpiryStatus(primary.sha256, limit.not_after, limit.sha256, renews=renews)


def _limit(ctx: LocationContext, entry: Certificate) -> Certificate:
    """A CA in a bundle is trusted as it is, whatever becomes of its own issuer."""
    return entry if entry.may_sign else ctx.limit(entry)


def own_dates(ctx: LocationContext) -> Iterator[Finding]:
    if leaf := ctx.layout.leaf:
        yield from _dates(ctx, leaf, ctx.limit(leaf))
    for entry in bundles.relied_on(ctx) if ctx.layout.entries else ():
        yield from _dates(ctx, entry, _limit(ctx, entry))


def issuer_dates(ctx: LocationContext) -> Iterator[Finding]:
    """A leaf that renews itself daily always expires before its CA, and would hide that date."""
    leaf, cluster = ctx.layout.leaf, ctx.cluster
    if not leaf or not ctx.layout.issuers:
        return
    for issuer in ctx.layout.issuers:
        if issuer.not_before > cluster.now and _is_needed_too_early(ctx, leaf, issuer):
            yield _early_issuer(ctx, leaf, issuer)
    for issuer in ctx.path(leaf) if renewer(ctx, leaf) else ():
        is_reported = _expires_first(issuer, leaf) or ctx.original_renewer(issuer)
        is_near = cluster.now < issuer.not_after and _is_due_a_warning(ctx, issuer)
        if is_near and not is_reported and issuer in ctx.layout.issuers:
            yield _expiry_finding(ctx, issuer)


def _is_needed_too_early(ctx: LocationContext, leaf: Certificate, issuer: Certificate) -> bool:
    """Clients use their own copy of a root, and any form of an intermediate that is valid."""
    soon, authority = ctx.cluster.now + CLOCK_SKEW, ctx.cluster.graph.authority_of(issuer)
    if leaf.not_before > soon or (authority and authority.is_anchor):
        return False
    forms = (each for each in ctx.layout.issuers if each.key_sha256 == issuer.key_sha256)
    return all(each.not_before > soon for each in forms)


def _early_issuer(ctx: LocationContext, leaf: Certificate, issuer: Certificate) -> Finding:
    message = (
        f"A CA in the chain of {leaf.label}, {issuer.label}, is not valid until "
        f"{format_time(issuer.not_before)}, and clients reject the certificate until then. "
        "Restore the previous chain, or check the clock of that CA's issuer."
    )
    severity: Severity = "critical" if ctx.location.consumers else "warning"
    return ctx.finding("not-yet-valid", severity, message, issuer)


def _expires_first(issuer: Certificate, certificate: Certificate) -> bool:
    return certificate.not_after - issuer.not_after > SAME_TIME


def _dates(ctx: LocationContext, certificate: Certificate, limit: Certificate) -> Iterator[Finding]:
    if certificate.not_before > ctx.cluster.now + CLOCK_SKEW:
        yield _not_yet_valid(ctx, certificate)
    if _expires_first(limit, certificate):
        yield _chain_expires_first(ctx, certificate, limit)
    if certificate.not_after <= ctx.cluster.now:
        yield _expiry_finding(ctx, certificate)
    elif owner := renewer(ctx, certificate):
        if is_overdue(certificate, owner, ctx):
            yield _renewal_overdue(ctx, certificate, owner)
    elif _is_due_a_warning(ctx, certificate):
        yield _expiry_finding(ctx, certificate)


def _expiry_finding(ctx: LocationContext, certificate: Certificate) -> Finding:
    when, named = certificate.not_after, _named(ctx, certificate)
    ending = f"on {format_time(when)}. {_advice(ctx, certificate)}"
    if when <= ctx.cluster.now:
        message = f"{named} expired {ending}"
        return ctx.finding("expired", "critical", message, certificate, deadline=when)
    message = f"{named} expires {ending}"
    severity = ctx.cluster.urgency(when, certificate.lifetime)
    return ctx.finding("expiring", severity, message, certificate, deadline=when)


def _not_yet_valid(ctx: LocationContext, certificate: Certificate) -> Finding:
    severity: Severity = "warning"
    if certificate is not ctx.layout.leaf and len(ctx.layout.certificates) > 1:
        severity = "info"  # a CA handed out ahead of its time
    elif ctx.location.consumers:
        severity = "critical"
    message = (
        f"{_named(ctx, certificate)} is not valid until {format_time(certificate.not_before)}, and "
        "clients reject it until then. Restore the previous certificate, or check the issuer's "
        "clock."
    )
    return ctx.finding("not-yet-valid", severity, message, certificate)


def _chain_expires_first(
    ctx: LocationContext, certificate: Certificate, issuer: Certificate
) -> Finding:
    when, cluster = issuer.not_after, ctx.cluster
    is_near = ctx.is_near(when, issuer.lifetime) and not renews_in_time(ctx, certificate, issuer)
    message = (
        f"{certificate.label} is valid until {format_time(certificate.not_after)}, but a CA in its "
        f"chain, {issuer.label}, {'expired' if when <= cluster.now else 'expires'} on "
        f"{format_time(when)}. Clients reject the certificate from that date. Renew the CA, or "
        "reissue the certificate from a CA that expires later."
    )
    severity = cluster.urgency(when, issuer.lifetime) if is_near else "info"
    return ctx.finding(
        "chain-expires-first", severity, message, issuer, about=certificate.sha256, deadline=when
    )


def _is_due_a_warning(ctx: LocationContext, certificate: Certificate) -> bool:
    """A short-lived CA or copy that its owner refreshes is always within a policy's warning."""
    owner, when = ctx.location.owner, certificate.not_after
    is_fresh = owner and owner.renews and when - ctx.cluster.now > certificate.lifetime / 3
    return ctx.is_near(when, certificate.lifetime) and not is_fresh


def _renewal_overdue(ctx: LocationContext, certificate: Certificate, owner: Owner) -> Finding:
    due, when = renewal_due(certificate, owner, ctx), certificate.not_after
    is_close = when - ctx.cluster.now <= min(CRITICAL_DAYS * DAY, (when - due) / 2)
    source, tool = owner.source, tool_name(owner)
    is_local = source and source.namespace == ctx.location.ref.namespace
    message = (
        f"{_named(ctx, certificate)} was due for renewal by {tool} on {format_time(due)}, "
        f"and expires on {format_time(when)}. Check the status and events of "
        f"{source if is_local else tool} to see why it was not renewed."
    )
    if (declared := ctx.location.declared) and declared.renews_at_days:
        message = (
            f"{_named(ctx, certificate)} is declared to renew itself on {format_time(due)}, but "
            f"has not, and expires on {format_time(when)}. Check whatever renews it."
        )
    elif manager_of(owner).on_node:
        message = (
            f"{_named(ctx, certificate)} should have been renewed by {tool} before "
            f"{format_time(due)}, and expires on {format_time(when)}."
        )
    elif manager_of(owner).schedule and (is_local or not source):
        message += f" {printable(advice(owner))}"
    severity: Severity = "critical" if is_close else "warning"
    return ctx.finding("renewal-overdue", severity, message, certificate, deadline=when)


def harmless_expiry(ctx: LocationContext) -> Iterator[Finding]:
    """One note for all that has expired in a value and breaks nothing."""
    layout, now = ctx.layout, ctx.cluster.now
    past = [issuer for issuer in layout.issuers if issuer.not_after <= now]
    if past and layout.leaf:
        past = sorted(set(past) - set(ctx.path(layout.leaf)), key=lambda each: each.sha256)
    expired = layout.entries[: bisect.bisect_right(layout.entries, now, key=expiry)]
    past += [entry for entry in expired if bundles.is_harmless(ctx, entry)]
    if past:
        has, it = ("has", "it") if len(past) == 1 else ("have", "them")
        unused, replaced = "nothing in this cluster chains to", "the bundle has a replacement for"
        reason = unused if layout.is_stock else replaced
        if ctx.location.format == "tls":
            reason = "the served certificate's chain does not need"
        message = (
            f"{count(len(past), 'certificate')} in this bundle {has} "
            f"expired ({printable_list([each.label for each in past])}), but {reason} "
            f"{it}. Remove {it} when convenient."
        )
        yield ctx.finding("expired", "info", message, past[0], about="harmless")


def _named(ctx: LocationContext, certificate: Certificate) -> str:
    return f"The {'CA' if ctx.acts_as_ca(certificate) else 'certificate'} {certificate.label}"


def _advice(ctx: LocationContext, certificate: Certificate) -> str:
    owner = ctx.location.owner
    if owner and manager_of(owner).on_node:
        return renewal_command(owner, of_its_ca=certificate.is_ca)
    if ctx.location.path:
        return "Renew it, replace the file, and restart whatever reads it."
    if ctx.location.served:
        return explain_location(ctx.location)
    if owner and owner.renews:
        tool = tool_name(owner)
        if manager_of(owner).schedule and renewer(ctx, certificate):
            return f"Find out why {tool} has not renewed it. {printable(advice(owner))}"
        if certificate.is_ca and certificate is not ctx.layout.leaf:
            return f"Renew this CA at its source, then have {tool} reissue what it signed."
        return f"Find out why {tool} has not renewed it, and renew it at its source."
    if owner and owner.part and owner.direct_write == "kept":
        return printable(advice(owner))  # it is the user's to replace, but in the operator's way
    if ctx.location.literal == "injected":
        return INJECTED
    managed = ""
    if owner and owner.direct_write != "kept":
        managed = f"This {ctx.location.ref.kind} is managed by {tool_name(owner)}. "
        managed += printable(advice(owner))
    if ctx.acts_as_ca(certificate):
        return f"Add a new CA, and reissue the certificates that this one signed. {managed}".strip()
    if ctx.location.key_state == "none" or ctx.location.literal:
        return managed or "Replace it with the renewed certificate."
    if (declared := ctx.location.declared) and declared.never_rotate:
        return managed or "It is marked never to be rotated by certdash, so replace it yourself."
    return managed or "Rotate it."
