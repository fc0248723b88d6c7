"""Reads the issuers file, which names the issuers outside the cluster."""

import operator
import os
import tomllib
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import msgspec

from certdash.errors import CertdashError, UsageError
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.rotation.goals import PairSource
from certdash.rotation.sources.issuer import Issuer
from certdash.rotation.sources.keyvault import KeyVault
from certdash.rotation.sources.vault import Vault

ISSUER_TYPES = [Vault, KeyVault]


@dataclass
class FromIssuer(PairSource):
    issuer: Issuer
    label: str
    certificate_name: str = ""

    def __post_init__(self) -> None:
        self.notes = self.issuer.notes

    def pair(self, old: Certificate | None) -> Pair:
        return self.issuer.obtain(old, self.certificate_name)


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
        issuer: Issuer = msgspec.convert(table, reduce(operator.or_, ISSUER_TYPES))
    except msgspec.ValidationError as error:
        raise CertdashError(f"The issuer {where} is not valid: {error}.") from None
    return issuer


def issuers_for(cluster: str, namespace: str) -> dict[str, Issuer]:
    return {name: each for name, each in load_issuers().items() if each.serves(cluster, namespace)}


def issuer_source(name: str, cluster: str, namespace: str, certificate_name: str) -> FromIssuer:
    usable = issuers_for(cluster, namespace)
    if name not in usable:
        choices = f"choose from {', '.join(usable)}" if usable else "see CERTDASH_ISSUERS_FILE"
        raise CertdashError(
            f"No issuer named {name!r} serves namespace {namespace} of {cluster}; {choices}."
        )
    issuer = usable[name]
    if issuer.stores_certificates != bool(certificate_name):
        need = "Name the one to fetch" if issuer.stores_certificates else "Leave the name out"
        does = "stores" if issuer.stores_certificates else "signs new"
        raise UsageError(f"The issuer {name} {does} certificates. {need}.")
    return FromIssuer(issuer, f"{issuer.title} {name} {certificate_name}".strip(), certificate_name)
