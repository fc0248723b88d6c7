"""Looks up a cluster's bundles and CAs, so that finding trust relations stays linear."""

import datetime as dt
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import chain, islice

from certdash.discovery.snapshot import Ref
from certdash.pki import budget, chains
from certdash.pki.certificates import Certificate
from certdash.pki.signatures import check_work
from certdash.rules.layouts import Layout
from certdash.rules.model import Identity, TrustModel, Value

# A namespace's bundles that are compared with each of its identities, for each name.
MOST_COMPARED = 50
# One installation makes its CAs together, so none of them replaces another.
SAME_INSTALLATION = dt.timedelta(days=1)


def verifies(bundle: Value, identity: Identity) -> bool:
    """Whatever the date: an expiry has its own finding."""
    return chains.is_trusted(identity.chain, bundle.anchors, None)


def signs_unseen(value: Value) -> bool:
    """Pods that have a CA's key may sign certificates that are stored nowhere."""
    return value.role == "signing-ca" and bool(value.location.mesh or value.workloads)


@lru_cache(maxsize=256)
def _work_by_name(layout: Layout) -> Counter[str]:
    work: Counter[str] = Counter()
    for each in layout.certificates:
        work[chains.name_key(each.subject)] += check_work(each)
    return work


class NamespaceTrust:
    def __init__(self) -> None:
        self.bundles: list[Value] = []
        self.reports: Counter[Value] = Counter()  # one stale bundle fails every server of its CA
        self._budget = budget.Budget()

    @cached_property
    def large(self) -> dict[Value, Counter[str]]:
        """The bundles that are costly to verify by, with the work for each CA's name."""
        found = {}
        for bundle in (each for each in self.bundles if len(each.layout.certificates) > 16):
            work = _work_by_name(bundle.layout)
            is_crowded = max(work.values()) > 16 * budget.SIGNATURE_WORK
            if is_crowded or len(bundle.layout.certificates) > budget.LARGEST_IN_HISTORY:
                found[bundle] = work
        return found

    def affords(self, identity: Identity) -> bool:
        """Whether the namespace may compare one more certificate with its large bundles."""
        value, work = identity.value, 0
        for bundle in (*self.stored_with(value), *self.mounted_with(value)):
            if by_name := self.large.get(bundle):
                work += len(bundle.layout.certificates)
                work += sum(by_name[chains.name_key(each.issuer)] for each in identity.chain)
        return self._budget.affords(work)

    @cached_property
    def by_object(self) -> dict[str, list[Value]]:
        found = defaultdict(list)
        for bundle in self.bundles:
            found[bundle.ref.name].append(bundle)
        return found

    @cached_property
    def by_workload(self) -> dict[Ref, list[Value]]:
        found = defaultdict(list)
        for bundle in self.bundles:
            for workload in bundle.workloads:
                found[workload].append(bundle)
        return found

    @cached_property
    def mounted_by_name(self) -> dict[str, list[tuple[Certificate, Value]]]:
        """The CAs that pods mount, by subject. Those that were made first come first."""
        found = defaultdict(list)
        for bundle in self.bundles:
            if bundle.workloads and not bundle.layout.is_stock:
                for entry in (each for each in bundle.anchors if each.may_sign):
                    found[entry.subject].append((entry, bundle))
        return {name: sorted(e, key=lambda pair: pair[0].not_before) for name, e in found.items()}

    def stored_with(self, value: Value) -> list[Value]:
        siblings = self.by_object.get(value.ref.name, ())[:MOST_COMPARED]
        return [each for each in siblings if each.ref == value.ref and each is not value]

    def mounted_with(self, value: Value) -> list[Value]:
        found = (
            each for workload in value.workloads for each in self.by_workload.get(workload, ())
        )
        return [each for each in dict.fromkeys(found) if each.ref != value.ref][:MOST_COMPARED]


class ClusterTrust:
    def __init__(self, model: TrustModel, namespaces: dict[str, NamespaceTrust]) -> None:
        self.model = model
        self.bundles = [each for near in namespaces.values() for each in near.bundles]

    @cached_property
    def identities_in(self) -> dict[Ref, list[Identity]]:
        found = defaultdict(list)
        for value, identity in self.model.identities.items():
            found[value.ref].append(identity)
        return found

    def verified_beside(self, bundle: Value) -> Identity | None:
        """The certificate that the bundle is stored with, and is the CA of."""
        beside = self.identities_in.get(bundle.ref, [])[:MOST_COMPARED]
        return next((each for each in beside if verifies(bundle, each)), None)

    @cached_property
    def namespaces_by_issuer(self) -> dict[str, set[str]]:
        """Where the certificates in use are, by the name of the CA that their chain ends at."""
        found = defaultdict(set)
        for value, identity in self.model.identities.items():
            if value.location.consumers:
                found[identity.chain[-1].issuer].add(value.ref.namespace)
        return found

    @cached_property
    def leaves_in_use(self) -> set[Certificate]:
        return {each.leaf for v, each in self.model.identities.items() if v.location.consumers}

    @cached_property
    def signing_keys(self) -> set[str]:
        return {each.key_sha256 for named in self.signers.values() for each in named}

    @cached_property
    def signers(self) -> dict[str, list[Certificate]]:
        """The CAs whose keys are in the cluster, by subject."""
        found = defaultdict(list)
        for identity in self.model.identities.values():
            if identity.value.role == "signing-ca":
                found[identity.leaf.subject].append(identity.leaf)
        return found

    @cached_property
    def in_use_by_name(self) -> dict[str, dict[Certificate, list[Value]]]:
        """The entries of the private bundles that something uses, by subject."""
        found: dict[str, dict[Certificate, list[Value]]] = defaultdict(lambda: defaultdict(list))
        for bundle in self.bundles:
            if bundle.location.consumers and not bundle.layout.is_stock:
                for entry in bundle.anchors:
                    found[entry.subject][entry].append(bundle)
        return found

    @cached_property
    def issued_by_name(self) -> dict[str, dict[bytes, list[Certificate]]]:
        """By their issuer's name, and then by its key identifier."""
        found: dict[str, dict[bytes, list[Certificate]]] = defaultdict(lambda: defaultdict(list))
        for identity in self.model.identities.values():
            for each in identity.chain:
                found[each.issuer][each.issuer_key_id].append(each)
        return found

    def has_issued(self, ca: Certificate) -> bool:
        named = self.issued_by_name.get(ca.subject, {})
        lists = (named.get(key, ()) for key in ((ca.key_id, b"") if ca.key_id else named))
        issued = list(islice(chain.from_iterable(lists), MOST_COMPARED + 1))
        # With too many to try, assume so: that makes its name weaker evidence.
        return len(issued) > MOST_COMPARED or any(chains.issued_by(each, ca) for each in issued)

    def are_both_signers(self, top: Certificate, namesake: Certificate) -> bool:
        """Then they are two CAs that share a name, and neither has replaced the other."""
        if namesake.key_sha256 not in self.signing_keys:
            return False
        named = self.signers.get(top.issuer, ())
        # With too many to try, assume so here too.
        if len(named) > MOST_COMPARED:
            return True
        own = [each for each in named if chains.signed_by(top, each)]
        return bool(own) and not self.is_left_over(namesake, own)

    def is_left_over(self, ca: Certificate, successors: list[Certificate]) -> bool:
        """People keep a replaced CA's Secret, and often its Issuer, in case they need it again."""
        is_older = all(each.not_before - ca.not_before > SAME_INSTALLATION for each in successors)
        return is_older and ca.key_sha256 not in self._keys_in_pods and not self.has_issued(ca)

    @cached_property
    def _keys_in_pods(self) -> set[str]:
        identities = self.model.identities
        return {each.leaf.key_sha256 for v, each in identities.items() if signs_unseen(v)}


def release_members(
    namespaces: dict[str, NamespaceTrust], cluster: ClusterTrust
) -> Iterator[list[tuple[Identity, Value]]]:
    """For each release and CA name: the certificates that only pods use, each with its own CA."""
    releases: dict[object, list[Identity]] = defaultdict(list)
    for value, identity in cluster.model.identities.items():
        if not value.location.labels or value.role == "signing-ca":
            continue
        labels, consumers = dict(value.location.labels), value.location.consumers
        release = labels.get("app.kubernetes.io/instance") or labels.get("release")
        chart = labels.get("app.kubernetes.io/name") or labels.get("app")
        if release and chart and consumers and all(c.update_mode != "live" for c in consumers):
            issuer = identity.chain[-1].issuer
            releases[value.ref.namespace, release, chart, issuer].append(identity)
    for identities in releases.values():
        members = [
            (identity, bundle)
            for identity in (identities if len(identities) > 1 else ())
            for bundle in namespaces[identity.value.ref.namespace].stored_with(identity.value)
            if bundle.workloads and verifies(bundle, identity)
        ]
        if members:
            yield members
