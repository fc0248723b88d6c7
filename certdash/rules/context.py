"""Gathers what the rules need to know of a cluster, and of each location in it."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from certdash.discovery.owners import manager_of
from certdash.discovery.snapshot import Location, Owner, Probe, Ref
from certdash.pki.certificates import Certificate
from certdash.pki.chains import id_of
from certdash.rules.layouts import Layout
from certdash.rules.model import Identity, TrustModel, Value
from certdash.rules.paths import Paths
from certdash.rules.thresholds import critical_period, warning_period
from certdash.rules.trust import Path, TrustGraph, expiry
from certdash.rules.types import Finding, Policy, Severity

CLOCK_SKEW = dt.timedelta(minutes=5)


@dataclass(slots=True, eq=False)
class LocationContext:
    """One location as the rules see it, or one of the several pairs that it holds."""

    location: Location
    layout: Layout
    policy: Policy
    cluster: "ClusterContext"
    value: Value
    _leaf_limit: Certificate | None = field(default=None, init=False)

    @property
    def identity(self) -> Identity | None:
        return self.cluster.model.identities.get(self.value)

    @property
    def presented(self) -> Identity | None:
        """The identity, or the chain that a probe saw, which is in no trust relation."""
        if self.location.format == "tls" and (leaf := self.layout.leaf):
            return Identity(self.value, leaf, ())
        return self.identity

    @property
    def is_kubeconfig(self) -> bool:
        """Each certificate in one counts, since different clusters use the same subjects."""
        return self.location.format.endswith("kubeconfig")

    def path(self, certificate: Certificate) -> Path:
        return self.cluster.paths.best(
            certificate, self.layout.issuers, self.location.ref.namespace
        )

    def limit(self, certificate: Certificate) -> Certificate:
        """The certificate, or the issuer on its best path that expires before it."""
        is_leaf = certificate is self.layout.leaf
        if not (found := self._leaf_limit if is_leaf else None):
            found = min((certificate, *self.path(certificate)), key=expiry)
        if is_leaf:
            self._leaf_limit = found
        return found

    def is_near(self, deadline: dt.datetime, lifetime: dt.timedelta) -> bool:
        """Whether the end of something with this lifetime is worth a warning yet."""
        return deadline - self.cluster.now <= warning_period(lifetime, self.policy)

    def original_renewer(self, certificate: Certificate) -> Owner | None:
        renewers, namespace = self.cluster.renewers, self.location.ref.namespace
        return renewers.get((None, certificate)) or renewers.get((namespace, certificate))

    def acts_as_ca(self, certificate: Certificate) -> bool:
        """`openssl req -x509` marks every certificate as a CA, even one made only to be served."""
        if self.location.served and certificate is self.layout.leaf:
            return False
        is_own = certificate is self.layout.leaf and certificate.subject == certificate.issuer
        has_hosts = certificate.names or any(each.hosts for each in self.location.consumers)
        return certificate.is_ca and not (is_own and has_hosts)

    def finding(
        self,
        code: str,
        severity: Severity,
        message: str,
        certificate: Certificate | None = None,
        *,
        about: str = "",
        deadline: dt.datetime | None = None,
    ) -> Finding:
        sha256 = certificate.sha256 if certificate else ""
        ref, key = self.location.identity
        return Finding(code, severity, message, ref, key, about or sha256, sha256, deadline)


class ClusterContext:
    """What the rules know of the whole cluster at one moment."""

    def __init__(
        self,
        locations: Sequence[Location],
        now: dt.datetime,
        policy_for: Callable[[str], Policy],
        known_cas: Iterable[Certificate],
        published_keys: dict[str, str],
        probes: Sequence[Probe] = (),
    ) -> None:
        self.probes = probes
        self.sent = {each.sha256: each for probe in probes for each in probe.certificates}
        self.now = now
        self.published_keys = published_keys
        policies = {name: policy_for(name) for name in {each.ref.namespace for each in locations}}
        self.model = TrustModel(locations)
        self.contexts = [
            LocationContext(each.location, each.layout, policies[each.ref.namespace], self, each)
            for each in self.model.values
        ]
        namespaces: dict[Layout, list[str]] = defaultdict(list)
        for ctx in self.contexts:
            namespaces[ctx.layout].append(ctx.location.ref.namespace)
        held: dict[tuple[Certificate, ...], list[str]] = defaultdict(list)
        for layout, names in namespaces.items():
            held[layout.certificates] += names
        self.has_published_keys = any(c.key_sha256 in published_keys for cs in held for c in cs)
        self.graph = TrustGraph(held, known_cas, locations)
        self.graph.link_all()
        self.paths = Paths(self.graph)
        # Worked out once for all the copies of a bundle.
        self.relied_on: dict[object, tuple[Certificate, ...]] = {}

    @cached_property
    def needed_keys(self) -> set[str]:
        """The keys of the pairs here that have not expired, and of the CAs that those rely on."""
        needed = set()
        for ctx in self.contexts:
            leaf = ctx.layout.leaf
            if leaf and leaf.not_after > self.now:
                needed.update([issuer.key_sha256 for issuer in ctx.path(leaf)])
                if ctx.location.key_state != "none":
                    needed.add(leaf.key_sha256)
        return needed

    @cached_property
    def mounted_cas(self) -> set[str]:
        """The ids of those that pods have apart from any certificate and key."""
        layouts = {each.layout for each in self.model.bundles if each.location.consumers}
        return {id_of(each) for layout in layouts for each in layout.certificates}

    @cached_property
    def renewers(self) -> dict[tuple[str | None, Certificate], Owner]:
        """The certificates that renew themselves, by who renews the original.

        Anyone can copy a certificate and mark it as renewing. So only its private key makes that
        count in every namespace (None), and silence another team's findings.
        """
        originals: dict[tuple[str | None, Certificate], Owner] = {}
        copies = dict(originals)
        for ctx in self.contexts:
            location, leaf = ctx.location, ctx.layout.leaf
            if (owner := location.owner) and owner.renews:
                scope = None if location.key_state == "matches" else location.ref.namespace
                if leaf and location.key_state != "none":
                    is_copy = manager_of(owner).keeps == "copies" and owner.renews_before is None
                    (copies if is_copy else originals)[scope, leaf] = owner
                elif owner.part == "ca" or self.renews_without_key(location):
                    copies |= {(scope, each): owner for each in ctx.layout.certificates}
        return copies | originals

    def renews_without_key(self, location: Location) -> bool:
        """certdash.io/renews-at-days speaks of an object's own certificate, else of all in it."""
        declared = location.declared
        return bool(declared and declared.renews_at_days) and location.ref not in self._with_keys

    @cached_property
    def _with_keys(self) -> set[Ref]:
        return {ctx.location.ref for ctx in self.contexts if ctx.location.key_state != "none"}

    def urgency(self, deadline: dt.datetime, lifetime: dt.timedelta) -> Severity:
        return "critical" if deadline - self.now <= critical_period(lifetime) else "warning"
