"""What the rules can learn of a namespace while they evaluate another.

A rule that reads beyond its location's namespace needs a fact here, or a watch will miss what it
reads until the next scan. tests/inventory/test_facts.py compares the two.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from certdash.discovery.snapshot import Location, Probe, Snapshot
from certdash.pki.certificates import Certificate
from certdash.pki.chains import name_key
from certdash.rules.context import ClusterContext, LocationContext
from certdash.rules.layouts import Layout
from certdash.rules.namesakes import FEW
from certdash.rules.relations import is_common, may_relate
from certdash.rules.renewals import CERTIFICATE_KEYS
from certdash.rules.revoked import revoking_lists
from certdash.rules.trust_index import signs_unseen
from certdash.rules.types import Assessment, ExpiryStatus

# A topic, a kind, and any details. A topic is a key's or a certificate's fingerprint, a subject,
# or a pair such as ("mesh", "istio"). Whoever has a fact reads all the others of its topic.
Fact = tuple[Any, ...]
# Where several namespaces have a fact with a value, the rules take the first's or the last's.
Facts = dict[Fact, object]

READS = "reads"  # says nothing itself
NAMESPACE = "namespace"  # as a topic: everything in that namespace
# These kinds are for others, and whoever has one does not read its topic.
OFFERED = frozenset({"subject", "earlier", "old", "consumed"})


def is_contested(facts: Collection[Fact]) -> bool:
    """Whether one topic's facts are about different CAs of one name.

    The rules then count and rank those, so they need every namespace that reads the topic.
    """
    if len(facts) < 2:
        return False
    keys, entries = defaultdict(set), set()
    for fact in facts:
        if fact[1] in ("subject", "entry", "issued"):
            keys[fact[1]].add(fact[2])
        if fact[1] == "entry":
            entries.add(fact[3])
    if len(keys["subject"]) > FEW:
        return True
    differ = len(keys["entry"] | keys["issued"]) > 1 or len(entries) > 1
    return bool(entries and keys["issued"] and differ)


def facts_by_namespace(
    snapshot: Snapshot, cluster: ClusterContext, assessment: Assessment
) -> Iterator[tuple[str, Facts]]:
    finder = _Finder(cluster)
    contexts, probes = defaultdict(list), defaultdict(list)
    calls: dict[str, set[str]] = defaultdict(set)
    for ctx in cluster.contexts:
        contexts[ctx.location.ref.namespace].append(ctx)
    for probe in snapshot.probes:
        probes[probe.namespace].append(probe)
    for endpoint in snapshot.endpoints:
        calls[endpoint.ref.namespace].add(endpoint.service.namespace)
        calls[endpoint.service.namespace].add(endpoint.ref.namespace)
    revocations: dict[str, Facts] = defaultdict(dict)
    locations = (ctx.location for ctx in cluster.contexts)
    for location, crl, signer, _ in revoking_lists(cluster.graph, locations, cluster.now):
        held = revocations[location.ref.namespace]
        held[name_key(crl.issuer), READS] = None
        if signer:
            held[signer.key_sha256, "revokes", crl.sha256] = None
    for namespace in sorted({*contexts, *probes, *calls}):
        facts: Facts = {((NAMESPACE, other), READS): None for other in calls.get(namespace, ())}
        facts |= revocations.get(namespace, {})
        for ctx in contexts.get(namespace, ()):
            finder.add(facts, ctx, assessment.statuses[ctx.location.identity])
        for probe in probes.get(namespace, ()):
            finder.add_probe(facts, probe)
        yield namespace, facts


class _Finder:
    def __init__(self, cluster: ClusterContext) -> None:
        self.graph, self.now = cluster.graph, cluster.now
        self._once: dict[Fact, Fact] = {}
        self._of_cas = cache(self._beside_leaf)
        self._of_entries = cache(self._entries)
        self._of_chain = cache(self._probed)

    def add(self, facts: Facts, ctx: LocationContext, status: ExpiryStatus) -> None:
        location, layout, anchors = ctx.location, ctx.layout, ctx.value.anchors
        has_key = location.key_state != "none"
        # As StoredCertificates and ClusterContext.mounted_cas ask.
        how = has_key and not location.served, bool(anchors and location.consumers)
        if leaf := layout.leaf:
            self._add_leaf(facts, ctx, leaf, how)
            for each in layout.certificates:
                if each is not leaf:
                    facts |= self._of_cas((each,), how)
        else:
            facts |= self._of_cas(layout, how)
        if anchors and may_relate(ctx.value):
            facts |= self._of_entries(layout if anchors is layout.certificates else anchors)
        if ctx.value.role == "signing-ca" and leaf:
            own = location.identity, leaf.sha256
            facts[leaf.key_sha256, "signs", *own] = status, location.owner, location.declared
            facts[
                ("relations", name_key(leaf.subject)), "signer", *own, signs_unseen(ctx.value)
            ] = None
        if (owner := location.owner) and owner.renews and location.key_state == "matches":
            rank = owner.manager, owner.part, owner.renews_before is None
            for each in [leaf] if leaf else layout.certificates:
                facts[each.key_sha256, "renewed", each.sha256, rank] = owner
        if status.issuance_fails and location.key in CERTIFICATE_KEYS:
            for each in layout.certificates:
                if each.sha256 == status.primary:
                    facts[each.key_sha256, "failing", each.sha256] = None
        if location.mesh:
            _add_mesh(facts, ctx)
        if location.consumers or location.earlier:
            _add_for_probes(facts, location)

    def _add_leaf(
        self, facts: Facts, ctx: LocationContext, leaf: Certificate, how: tuple[bool, bool]
    ) -> None:
        identity, is_valid = ctx.identity, leaf.not_after > self.now
        is_needed = is_valid and ctx.location.key_state != "none"
        is_used = bool(identity and ctx.location.consumers)
        facts[leaf.key_sha256, "held", leaf.sha256, *how, is_needed, is_used] = None
        facts[name_key(leaf.subject), "subject", leaf.key_sha256, leaf.sha256] = None
        common = list(self._above(leaf))
        if is_valid:
            common += [(issuer.key_sha256, "needed") for issuer in ctx.path(leaf)]
        for each in identity.chain if identity else ():
            is_root = self.graph.is_root(each)
            signer = each.key_sha256 if is_root else self._signing_key(each)
            common.append((("relations", name_key(each.issuer)), "issued", signer, is_root))
        for fact in common:
            facts[self._once.setdefault(fact, fact)] = None

    def _signing_key(self, certificate: Certificate) -> str:
        issuer = self.graph.issuer(certificate)
        return issuer.certificates[0].key_sha256 if issuer else ""

    def _above(self, certificate: Certificate) -> Iterator[Fact]:
        if self.graph.is_root(certificate):
            return
        yield name_key(certificate.issuer), READS
        for each in self.graph.ancestors(certificate):
            yield each.key_sha256, READS
            if not self.graph.is_root(each):
                yield name_key(each.issuer), READS

    def _beside_leaf(self, held: Layout | tuple[Certificate, ...], how: tuple[bool, bool]) -> Facts:
        facts: Facts = {}
        for each in held.certificates if isinstance(held, Layout) else held:
            use = ("held", each.sha256, *how) if any(how) else (READS,)
            facts[each.key_sha256, *use] = None
            facts[name_key(each.subject), "subject", each.key_sha256, each.sha256] = None
            facts |= dict.fromkeys(self._above(each))
        return facts

    def _entries(self, held: Layout | tuple[Certificate, ...]) -> Facts:
        is_stock = isinstance(held, Layout) and held.is_stock
        return {
            (("relations", name_key(each.subject)), "entry", each.key_sha256, each.may_sign): None
            for each in (held.certificates if isinstance(held, Layout) else held)
            if not is_stock or is_common(each.subject)
        }

    def add_probe(self, facts: Facts, probe: Probe) -> None:
        facts[("consumers", probe.namespace), READS] = None
        if probe.secret and probe.secret.namespace != probe.namespace:
            facts[(NAMESPACE, probe.secret.namespace), READS] = None
        facts |= self._of_chain(probe.certificates)

    def _probed(self, chain: tuple[Certificate, ...]) -> Facts:
        reads = [(topic, READS) for leaf in chain[:1] for topic in (leaf.key_sha256, leaf.sha256)]
        for each in chain:
            reads += self._above(each)
        return dict.fromkeys(reads)


def _add_mesh(facts: Facts, ctx: LocationContext) -> None:
    location, value, topic = ctx.location, ctx.value, ("mesh", ctx.location.mesh)
    vias = frozenset(each.via for each in location.consumers)
    if ctx.identity:
        facts[topic, "signer", location.identity] = ctx.identity.chain, vias
    if value.anchors and value.workloads:
        content = tuple(each.sha256 for each in ctx.layout.certificates)
        facts.setdefault((topic, "anchors", content, location.key_state), (location.ref.kind, vias))


def _add_for_probes(facts: Facts, location: Location) -> None:
    """What discovery/served.py and served_only.py look up for another namespace's probes."""
    if location.key_state == "none" and not location.removed:
        return
    for version in location.earlier:
        for each in version.certificates:
            state = version.replaced_before, each in location.certificates
            facts[each.sha256, "earlier", location.identity, *state] = None
    elsewhere = defaultdict(list)
    for consumer in location.consumers:
        namespace = consumer.ref.namespace
        if namespace != location.ref.namespace:
            elsewhere[namespace].append(consumer)
            if consumer.pods:
                facts[(NAMESPACE, namespace), READS] = None
        for pod in consumer.pods:
            if pod.check and pod.check.sha256:
                facts[pod.check.sha256, "old", namespace, pod.name] = None
    for namespace, consumers in elsewhere.items():
        held = location.certificates, location.earlier, consumers
        facts[("consumers", namespace), "consumed", location.identity] = held
