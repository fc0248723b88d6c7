"""Rules about what probes saw. What a pod serves of its own mounts is in stale.py."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator, Sequence

from certdash.discovery.served import is_from_a_mesh, is_outdated_by, servable_leaves
from certdash.discovery.served_only import StoredCertificates, place_of
from certdash.discovery.snapshot import Endpoint, Probe, Ref, service_host
from certdash.pki import chains, names, roots
from certdash.pki.certificates import Certificate, printable
from certdash.rules.acceptance import comes_from_an_intermediate
from certdash.rules.context import ClusterContext
from certdash.rules.integrity import chain_order
from certdash.rules.types import Finding, Severity
from certdash.rules.wording import format_time, printable_list, valid_until
from certdash.text import count

# Each of their pods may well have a certificate of its own.
PER_POD_KINDS = ("StatefulSet", "StrimziPodSet", "DaemonSet")


class ServedRules:
    def __init__(self, cluster: ClusterContext) -> None:
        self.cluster = cluster
        self.contexts = {ctx.location.identity: ctx for ctx in cluster.contexts}
        self.stored = StoredCertificates(ctx.location for ctx in cluster.contexts)
        self.answered = [
            p for p in cluster.probes if p.leaf and not self.stored.is_just_replaced(p)
        ]

    def findings(self, endpoints: Sequence[Endpoint]) -> Iterator[Finding]:
        yield from map(
            not_checked, (p for p in self.cluster.probes if p.purpose == "listed" and p.error)
        )
        replicas: dict[tuple[object, ...], list[Probe]] = defaultdict(list)
        backends: dict[tuple[Ref | None, int], list[Probe]] = defaultdict(list)
        for probe in self.answered:
            leaf = probe.certificates[0]
            if is_from_a_mesh(leaf) and leaf not in self.stored.current:
                continue
            if probe.purpose == "webhook":
                backends[probe.parent, probe.service_port].append(probe)
            elif probe.purpose == "host" and (fault := self.host_fault(probe, leaf)):
                yield fault
            elif probe.purpose in ("pod", "host", "listed"):
                replicas[probe.purpose, place_of(probe), probe.server_name].append(probe)
        for group in replicas.values():
            for probe in {each.certificates: each for each in group}.values():
                yield from self.missing_intermediate(probe, probe.certificates[0])
            yield from self.disagreement(group)
        for endpoint in endpoints:
            yield from self.untrusted(endpoint, backends.get((endpoint.service, endpoint.port), []))

    def place(self, probe: Probe) -> tuple[Ref, str]:
        """On a host's Secret, unless that is in another namespace than the host."""
        location = self.stored.by_object.get(probe.secret) if probe.secret else None
        is_beside = location and location.ref.namespace == probe.namespace
        return location.identity if location and is_beside else place_of(probe)

    def host_fault(self, probe: Probe, leaf: Certificate) -> Finding | None:
        host, route, (ref, key) = probe.server_name, probe.parent, self.place(probe)
        location = self.stored.by_object.get(probe.secret) if probe.secret else None
        if location and self.stored.replacement_for(probe):
            severity = self.cluster.urgency(leaf.not_after, leaf.lifetime)
            ends = valid_until(leaf.not_after, self.cluster.now)
            message = (
                f"{route} still serves the old certificate for {host}, which {ends}. "
                "Check its controller's log, or restart that."
            )
            return Finding(
                "stale-pods", severity, message, ref, key, str(route), "", leaf.not_after
            )
        leaves = servable_leaves(location) if location else ()
        if names.covered(leaf.names, host) or leaf in leaves:  # the latter is name-mismatch
            return None
        if host.startswith("certdash.") and not any(names.covered(c.names, host) for c in leaves):
            return None  # a wildcard route may be meant for just the names that it has
        # Whose certificate it is instead may be another namespace's business.
        message = (
            f"{route} is served with a certificate that is not valid for {host}, so clients reject "
            "it. A controller falls back on its default certificate when it cannot use the Secret: "
            "check that the Secret exists and covers the host, and read the controller's log."
        )
        return Finding("fallback-certificate", "warning", printable(message), ref, key, host)

    def missing_intermediate(self, probe: Probe, leaf: Certificate) -> Iterator[Finding]:
        graph, top = self.cluster.graph, chains.build_chain(leaf, probe.certificates[1:])[-1]
        if top.subject == top.issuer:
            return
        if issuer := graph.issuer(top):
            if issuer.is_anchor:
                return
        elif top is not leaf or not comes_from_an_intermediate(top):
            return
        copies = [
            e for e in self.stored.current.get(leaf, ()) if e.ref.namespace == probe.namespace
        ]
        ref, key = copies[0].identity if copies else place_of(probe)
        is_stored = any(chains.issued_by(top, c) for each in copies for c in each.certificates)
        if probe.purpose == "pod" and issuer and issuer.id in self.cluster.mounted_cas:
            return  # its peers may trust the intermediate directly
        if not (ctx := self.contexts.get((ref, key))):
            return
        if ctx.location.served and any(chain_order(ctx)) and not ctx.layout.issuers:
            return  # it sends the wrong one
        fix = "It is stored with the certificate, so have the server load the whole chain."
        message = (
            f"{probe.parent or probe.ref} serves {leaf.label} without the intermediate CA "
            f"{top.issuer}, so clients that trust only the root reject it. "
            f"{fix if is_stored else 'Append the intermediate to the certificate.'}"
        )
        sha256 = leaf.sha256
        yield Finding(
            "missing-intermediate", "warning", printable(message), ref, key, sha256, sha256
        )

    def disagreement(self, group: list[Probe]) -> Iterator[Finding]:
        first, leaves = group[0], {probe.certificates[0] for probe in group}
        owner = first.parent
        if len(leaves) < 2 or owner is None:
            return
        unstored = [leaf for leaf in leaves if leaf not in self.stored.current]
        if first.purpose == "pod":
            if len(unstored) == len(leaves) or (not unstored and owner.kind in PER_POD_KINDS):
                return
            if unstored and place_of(first) not in self.contexts:
                return  # they are old ones, which is stale-pods
        soonest = min(leaves, key=lambda leaf: leaf.not_after)
        where = f"for {first.server_name}" if first.purpose == "host" else f"on port {first.port}"
        message = (
            f"The {len(group)} pods that serve {owner} present "
            f"{count(len(leaves), 'different certificate')} {where}, and the first expires on "
            f"{format_time(soonest.not_after)}. Finish the rollout, or restart the pods."
        )
        # In a rolling update from one Secret to another, both are stored.
        severity: Severity = "warning" if unstored or first.purpose == "host" else "info"
        ref, key = self.place(first)
        yield Finding("replicas-disagree", severity, printable(message), ref, key, where)

    def untrusted(self, endpoint: Endpoint, backends: list[Probe]) -> Iterator[Finding]:
        held = self.contexts.get((endpoint.ref, endpoint.key))
        if held and not held.location.certificates:
            return  # it is unreadable
        anchors = held.location.certificates if held else roots.public_roots()
        host, faults = service_host(endpoint.service), defaultdict(list)
        for probe in backends:
            if not (held and is_outdated_by(probe, held.location)):
                fault = webhook_fault(probe, anchors, host, self.cluster.now)
                faults[fault].append(probe)
        if fault := next(filter(None, faults), ""):
            pods = sorted(probe.ref.name for probe in faults[fault])
            effect = "rejects the requests that need it" if endpoint.blocks_requests else "skips it"
            message = (
                f"{count(len(pods), 'pod')} behind {endpoint.service} ({printable_list(pods)}) "
                f"{'serves' if len(pods) == 1 else 'serve'} a certificate that {fault}. The API "
                f"server cannot call the Service there, and {effect}. Restart the pods, or put the "
                "CA that issued the certificate in the caBundle."
            )
            severity: Severity = "critical" if endpoint.blocks_requests else "warning"
            yield Finding("untrusted-webhook", severity, message, endpoint.ref, endpoint.key)


def webhook_fault(probe: Probe, anchors: Sequence[Certificate], host: str, now: dt.datetime) -> str:
    chain = probe.certificates
    # It may have been renewed since, and its expiry has a finding of its own.
    moment = now if chain[0].valid_at(now) else probe.served_at
    if not chains.is_trusted(chain, anchors, moment):
        return "the caBundle does not verify"
    return "" if names.covered(chain[0].names, host) else f"is not valid for {printable(host)}"


def not_checked(probe: Probe) -> Finding:
    ref, key = place_of(probe)
    kept = " The certificate that it last served is still shown." if probe.leaf else ""
    message = (
        f"{ref.name} was not checked on port {probe.port}, because {probe.error}.{kept} Check the "
        "address, and that certdash can reach it."
    )
    severity: Severity = "warning" if probe.keeps_failing else "info"
    return Finding("not-checked", severity, printable(message), ref, key)
