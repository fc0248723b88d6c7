"""Where a remediating policy gets a certificate, and what it accepts from an issuer."""

import datetime as dt

from certdash.inventory.models import Location, Policy
from certdash.pki import chains, roots
from certdash.pki.certificates import parse_certificate
from certdash.rotation import goals
from certdash.rotation.store import UnsavedRotation
from certdash.rules import types
from certdash.rules.policies import breaches


def source_for(location: Location, policy: Policy, limits: types.Policy) -> goals.Source:
    assert location.certificate
    old = location.certificate.parsed()
    longest = dt.timedelta(days=limits.max_lifetime_days) if limits.max_lifetime_days else None
    lifetime = min(old.lifetime, longest or old.lifetime)
    least = {"RSA": limits.min_rsa_bits, "EC": limits.min_ec_bits}.get(old.key_type) or 0
    if policy.issuer and not chains.is_self_signed(old):
        return goals.FromIssuer(policy.issuer, lifetime=lifetime, min_bits=least, accepted=())
    return goals.Reissue(lifetime=lifetime, min_bits=least)


def why_unfit(unsaved: UnsavedRotation, limits: types.Policy) -> str:
    """A tenant chooses the old certificate, so only the same CA's signature proves its names."""
    plan = unsaved.planned.plan
    source = unsaved.goal.source if isinstance(unsaved.goal, goals.Replace) else None
    if not isinstance(source, goals.Upload):
        return " ".join(each.message for each in plan.problems if each.code == "not-issued")
    issuers = (*plan.new[1:], *map(parse_certificate, source.ca_der))
    is_public = all(chains.is_trusted(e, roots.public_roots(), None) for e in (plan.old, plan.new))
    if not (is_public or chains.is_trusted(plan.old, issuers, None)):
        return "The issuer signs with another CA than the old certificate's. Rotate it yourself."
    # Or it would be issued again and again.
    if broken := [limit for limit, _ in breaches(plan.new[0], limits) if limit != "issuer"]:
        return f"The issuer's certificate breaks the policy's limit on {broken[0]}."
    return ""
