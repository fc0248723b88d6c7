"""Evaluates a snapshot. A new rule is one function, and one line here.

If it reads beyond its own namespace, it needs a fact in facts.py too.
"""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import attrgetter

from certdash.discovery.snapshot import Ref, Snapshot
from certdash.pki.certificates import Certificate
from certdash.rules import (
    acceptance,
    coverage,
    integrity,
    keystores,
    loaders,
    nodes,
    policies,
    revocation,
    revoked,
    serving,
    stale,
    strength,
    untrusted,
    validity,
)
from certdash.rules.context import ClusterContext, LocationContext
from certdash.rules.exemptions import Exemptions
from certdash.rules.outlook import outlooks
from certdash.rules.renewals import RenewalFaults
from certdash.rules.served import ServedRules
from certdash.rules.types import Assessment, ExpiryStatus, Finding, Policy

LOCATION_RULES: list[Callable[[LocationContext], Iterator[Finding]]] = [
    validity.own_dates,
    validity.issuer_dates,
    validity.harmless_expiry,
    revocation.revocation_dates,
    loaders.load_refused,
    integrity.unreadable,
    keystores.locked_keystore,
    integrity.key_mismatch,
    integrity.chain_order,
    integrity.chain_unchecked,
    strength.weak_key,
    strength.published_key,
    serving.name_mismatch,
    acceptance.wrong_usage,
    acceptance.missing_intermediate,
    acceptance.staging_certificate,
    acceptance.not_a_ca,
    stale.stale_pod_findings,
    policies.policy_violation,
]

DEFAULT_POLICY = Policy()
BATCH = 256  # locations: they and one rule fit in the processor's cache
_WORST_FIRST = {"critical": 0, "warning": 1, "info": 2}


def assess(
    snapshot: Snapshot,
    now: dt.datetime,
    *,
    policy_for: Callable[[str], Policy] = lambda namespace: DEFAULT_POLICY,
    known_cas: Iterable[Certificate] = (),
    published_keys: Iterable[str] = (),
) -> Assessment:
    """`known_cas` are CAs seen in other clusters; `published_keys` add to the built-in ones."""
    return assess_context(
        snapshot, context_of(snapshot, now, policy_for, known_cas, published_keys)
    )


def context_of(
    snapshot: Snapshot,
    now: dt.datetime,
    policy_for: Callable[[str], Policy],
    known_cas: Iterable[Certificate],
    published_keys: Iterable[str],
) -> ClusterContext:
    published = strength.all_published_keys(published_keys)
    return ClusterContext(
        snapshot.locations, now, policy_for, known_cas, published, snapshot.probes
    )


def assess_context(snapshot: Snapshot, cluster: ClusterContext) -> Assessment:
    now = cluster.now
    findings: list[Finding] = []
    for start in range(0, len(cluster.contexts), BATCH):
        batch = cluster.contexts[start : start + BATCH]
        for rule in LOCATION_RULES:
            findings += chain.from_iterable(map(rule, batch))
    findings += serving.endpoint_findings(snapshot.endpoints, cluster)
    if snapshot.probes:
        findings += ServedRules(cluster).findings(snapshot.endpoints)
    findings += untrusted.untrusted_certificates(cluster)
    findings += untrusted.rejected_routes(cluster)
    findings += revocation.foreign_lists(cluster)
    findings += revoked.revoked_certificates(cluster)
    renewals = RenewalFaults(snapshot, now)
    findings += renewals.findings()
    broken = (each for each in snapshot.broken_references if not renewals.is_about_to_fix(each))
    findings += map(coverage.missing_secret, broken)
    findings += map(coverage.incomplete_scan, snapshot.gaps)
    findings += strength.unpaired_keys(snapshot.unpaired_keys, cluster.published_keys)
    findings += nodes.agent_findings(snapshot.agents, now)
    findings = list(nodes.with_commands(findings, snapshot.locations))
    statuses = _statuses(cluster)
    renewals.correct(statuses)
    exemptions = Exemptions(snapshot.locations, now)
    foreseen = outlooks(cluster, statuses, findings, exemptions.retired)
    findings = exemptions.apply(findings)
    exemptions.correct(statuses)
    return Assessment(_distinct(findings), statuses, cluster.graph.issuer_map(), foreseen)


def _statuses(cluster: ClusterContext) -> dict[tuple[Ref, str], ExpiryStatus]:
    """Of several pairs or revocation lists in one value, the earliest counts."""
    statuses: dict[tuple[Ref, str], ExpiryStatus] = {}
    for ctx in cluster.contexts:
        status, identity = validity.expiry_status(ctx), ctx.location.identity
        if ctx.location.revocation_lists:
            status = revocation.with_next_update(ctx, status)
        if ctx.layout.is_further_pair:
            status = min(statuses[identity], status, key=attrgetter("expires_at"))
        statuses[identity] = status
    return statuses


def _distinct(findings: list[Finding]) -> tuple[Finding, ...]:
    """Worst first, and only the worst of those that say the same thing."""
    findings.sort(
        key=lambda f: (_WORST_FIRST[f.severity], f.ref, f.key, f.code, f.about, f.message)
    )
    kept: dict[object, Finding] = {}
    for finding in findings:
        kept.setdefault((finding.code, finding.ref, finding.key, finding.about), finding)
    return tuple(kept.values())
