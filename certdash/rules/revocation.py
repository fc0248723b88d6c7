"""Evaluates revocation lists: past its nextUpdate, a list makes TLS reject every certificate."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from certdash.discovery.snapshot import Ref
from certdash.pki.certificates import Certificate
from certdash.pki.chains import name_key
from certdash.pki.revocation import RevocationList, in_force, may_have_signed
from certdash.rules.context import CLOCK_SKEW, ClusterContext, LocationContext
from certdash.rules.loaders import loaders_of
from certdash.rules.thresholds import critical_period, warning_period
from certdash.rules.types import ExpiryStatus, Finding, Severity
from certdash.rules.wording import format_time

# A list this short-lived is refreshed by a program, and late: Vault does so with a sixth left.
SHORT_LIVED, SHORT_LIVED_SHARE = dt.timedelta(days=10), 1 / 7
MOST_CHECKS = 8  # of signatures, to find which of the CAs of one name signed a list


def revocation_dates(ctx: LocationContext) -> Iterator[Finding]:
    now, lists = ctx.cluster.now, ctx.location.revocation_lists
    for crl in in_force(lists, now + CLOCK_SKEW) if lists else ():
        named, when = f"The revocation list of {crl.label}", crl.next_update
        if crl.this_update > now + CLOCK_SKEW:
            message = (
                f"{named} is not valid until {format_time(crl.this_update)}. Programs that check "
                "it may reject that CA's certificates until then. Check the CA's clock."
            )
            severity: Severity = "critical" if ctx.location.consumers else "warning"
            yield ctx.finding("not-yet-valid", severity, message, about=crl.sha256)
        elif when and when - now <= _warning_period(ctx, crl, when):
            is_close = when - now <= critical_period(when - crl.this_update)
            message = (
                f"{named} {'expired' if when <= now else 'expires'} on {format_time(when)}. "
                "Programs that check it can reject every certificate of that CA from then on. "
                "Store a newly issued list."
            )
            code = "expired" if when <= now else "expiring"
            severity = "critical" if is_close else "warning"
            yield ctx.finding(code, severity, message, about=crl.sha256, deadline=when)


def foreign_lists(cluster: ClusterContext) -> Iterator[Finding]:
    """A CA gets a new key, and the list that its former key signed stays beside it."""
    holders = [ctx for ctx in cluster.contexts if ctx.location.revocation_lists]
    beside: dict[Ref, list[LocationContext]] = {ctx.location.ref: [] for ctx in holders}
    for ctx in cluster.contexts if holders else ():
        if ctx.location.ref in beside:
            beside[ctx.location.ref].append(ctx)
    for siblings in beside.values():
        yield from _foreign_lists(siblings)


def _foreign_lists(siblings: list[LocationContext]) -> Iterator[Finding]:
    lists: dict[str, list[tuple[LocationContext, RevocationList]]] = defaultdict(list)
    cas: dict[str, dict[str, Certificate]] = defaultdict(dict)  # by name, and then by key
    for ctx in siblings:
        for crl in ctx.location.revocation_lists:
            lists[name_key(crl.issuer)].append((ctx, crl))
        for each in ctx.layout.certificates:
            cas[name_key(each.subject)][each.key_sha256] = each
    for name, held in lists.items():
        named = cas[name].values()
        most = max(MOST_CHECKS, len(held) + len(named))  # so that the work grows with the object
        checks = (may_have_signed(ca, crl) for _, crl in held for ca in named)
        if not named or any(islice(checks, most)):
            continue
        ctx, crl = held[0]
        if len(held) * len(named) > most:
            message = (
                f"Who signed the revocation lists of {crl.label} was not checked: this object has "
                "too many lists and CAs of that name. Remove those that are not needed."
            )
            yield ctx.finding("chain-unchecked", "warning", message, about=crl.sha256)
            continue
        message = (
            f"The revocation list of {crl.label} was signed by another key than that of the CA "
            "stored with it. Programs that check it reject every certificate of that CA. Store a "
            "list that this CA has signed."
        )
        severity: Severity = "critical" if loaders_of(ctx.location) else "warning"
        yield ctx.finding("untrusted-certificate", severity, message, about=crl.sha256)


def _warning_period(ctx: LocationContext, crl: RevocationList, end: dt.datetime) -> dt.timedelta:
    """Never most of its lifetime, whatever a policy asks for certificates."""
    lifetime = max(end - crl.this_update, dt.timedelta(0))
    share = SHORT_LIVED_SHARE if lifetime <= SHORT_LIVED else 1 / 3
    return min(warning_period(lifetime, ctx.policy), lifetime * share)


def with_next_update(ctx: LocationContext, status: ExpiryStatus) -> ExpiryStatus:
    """The value's status, where one of its lists ends before its certificates do."""
    now = ctx.cluster.now
    lists = in_force(ctx.location.revocation_lists, now + CLOCK_SKEW)
    first = lists[0]
    end = first.next_update or dt.datetime.max.replace(microsecond=0, tzinfo=dt.UTC)
    if status.expires_at and status.expires_at <= end and not (status.quiet and first.next_update):
        return status
    renews = is_refreshed(ctx, first, end)
    return replace(
        status, expires_at=end, limited_by="", public_roots=False, quiet=False, renews=renews
    )


def is_refreshed(ctx: LocationContext, crl: RevocationList, end: dt.datetime) -> bool:
    """Whether a program replaces the list, and is not late."""
    owner = ctx.location.owner
    is_automatic = end - crl.this_update <= SHORT_LIVED and bool(owner and owner.renews)
    return is_automatic and end - ctx.cluster.now > _warning_period(ctx, crl, end)
