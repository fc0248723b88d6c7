"""The flags of `certdash rotate` that take the new certificate from an issuer or an owner."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from certdash.discovery.snapshot import Ref
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.rotation import goals
from certdash.rotation.sources.issuers import issuer_source
from certdash.rotation.sources.renewal import Renewal

if TYPE_CHECKING:
    from certdash.inventory.models import Cluster


@dataclass(frozen=True)
class Unresolved(goals.PairSource):
    """A source that can be looked up only once the cluster is known; see `within`."""

    resolve: Callable[["Cluster", Ref], goals.PairSource]

    def pair(self, old: Certificate | None) -> Pair:
        raise NotImplementedError


def add_flags(one: argparse._ArgumentGroup, more: argparse._ArgumentGroup) -> None:
    one.add_argument("--signed", metavar="F", help="the CA's answer to `certdash csr`")
    one.add_argument("--issuer", metavar="NAME", help="a Vault or Key Vault of the issuers file")
    one.add_argument("--renew", action="store_true", help="ask cert-manager or External Secrets")
    more.add_argument(
        "--issuer-certificate", metavar="NAME[/VERSION]", default="", help="in Azure Key Vault"
    )


def source_of(args: argparse.Namespace, read: Callable[[str], bytes]) -> goals.Source | None:
    def from_issuer(cluster: "Cluster", ref: Ref) -> goals.PairSource:
        return issuer_source(args.issuer, cluster.name, ref.namespace, args.issuer_certificate)

    def from_answer(cluster: "Cluster", ref: Ref) -> goals.PairSource:
        from certdash.rotation.sources import signing

        return signing.answer(signing.requests_for(cluster, ref), read(args.signed))

    if args.issuer or args.signed:
        return Unresolved(from_issuer if args.issuer else from_answer)
    return Renewal() if args.renew else None


def within(cluster: "Cluster", goal: goals.Goal) -> goals.Goal:
    if isinstance(goal, goals.Replace) and isinstance(goal.source, Unresolved):
        return replace(goal, source=goal.source.resolve(cluster, goal.ref))
    return goal
