"""The issuers that can be asked: those of the issuers file, and cert-manager's."""

import operator
import os
import tomllib
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import msgspec

from certdash.accounts.access import Access
from certdash.discovery.cert_manager import EXTERNAL
from certdash.errors import CertdashError, UsageError
from certdash.inventory.models import Cluster
from certdash.inventory.store.loading import snapshot_of
from certdash.rotation.goals import FromIssuer
from certdash.rotation.sources import cert_manager
from certdash.rotation.sources.issuer import Issuer
from certdash.rotation.sources.keyvault import KeyVault
from certdash.rotation.sources.vault import Vault

ISSUER_TYPES = [Vault, KeyVault]


class Offer(NamedTuple):
    name: str
    title: str
    stores_certificates: bool = False
    obstacle: str = ""  # why it would not sign now
    can_hand_over: bool = False


def offered(cluster: Cluster, namespace: str, access: Access) -> list[Offer]:
    """Those that this person may use there."""
    in_file = issuers_for(cluster.name, namespace).items()
    offers = [Offer(name, each.title, each.stores_certificates) for name, each in in_file]
    return offers + offered_by_cert_manager(cluster, namespace, access)


def offered_by_cert_manager(cluster: Cluster, namespace: str, access: Access) -> list[Offer]:
    """As of the last scan: the namespace's own first, and last those that a Certificate names."""
    scanned = set(snapshot_of(cluster, {}).issuers)
    known = sorted(scanned, key=lambda e: (e.type == EXTERNAL, not e.ref.namespace, e.ref))
    return [
        Offer(
            cert_manager.name_of(each.ref),
            cert_manager.title_of(each),
            obstacle=cert_manager.obstacle(each),
            can_hand_over=True,
        )
        for each in known
        if each.type != "selfSigned" and cert_manager.may_use(each, cluster.name, namespace, access)
    ]


def load_issuers() -> dict[str, Issuer]:
    path = os.environ.get("CERTDASH_ISSUERS_FILE")
    if not path:
        return {}
    try:
        tables = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CertdashError(f"The issuers file {path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise CertdashError(f"The issuers file {path} is not UTF-8 TOML: {error}.") from None
    return {name: parse_issuer(table, f"[{name}] in {path}") for name, table in tables.items()}


def parse_issuer(table: object, where: str) -> Issuer:
    try:
        return msgspec.convert(table, reduce(operator.or_, ISSUER_TYPES))
    except msgspec.ValidationError as error:
        raise CertdashError(f"The issuer {where} is not valid: {error}.") from None


def issuers_for(cluster: str, namespace: str) -> dict[str, Issuer]:
    return {name: each for name, each in load_issuers().items() if each.serves(cluster, namespace)}


def find_issuer(source: FromIssuer, cluster: str, namespace: str) -> Issuer:
    usable, name = issuers_for(cluster, namespace), source.name
    if name not in usable:
        choices = f"choose from {', '.join(usable)}" if usable else "see CERTDASH_ISSUERS_FILE"
        raise CertdashError(
            f"No issuer named {name!r} serves namespace {namespace} of {cluster}; {choices}. "
            "For cert-manager, write Issuer/NAME, ClusterIssuer/NAME or KIND.GROUP/NAME."
        )
    issuer = usable[name]
    if issuer.stores_certificates != bool(source.certificate_name):
        need = "Name one to fetch" if issuer.stores_certificates else "Do not name one"
        does = "stores" if issuer.stores_certificates else "signs new"
        raise UsageError(f"The issuer {name} {does} certificates. {need}.")
    issuer.check_name(source.certificate_name)
    return issuer
