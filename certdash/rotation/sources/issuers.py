"""Reads the issuers file, which names the issuers outside the cluster."""

import operator
import os
import tomllib
from functools import reduce
from pathlib import Path

import msgspec

from certdash.errors import CertdashError, UsageError
from certdash.pki.certificates import Certificate
from certdash.rotation.goals import FromIssuer, Upload
from certdash.rotation.sources.issuer import Issuer
from certdash.rotation.sources.keyvault import KeyVault
from certdash.rotation.sources.vault import Vault
from certdash.runtime.db.connection import release_connection

ISSUER_TYPES = [Vault, KeyVault]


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
            f"No issuer named {name!r} serves namespace {namespace} of {cluster}; {choices}."
        )
    issuer = usable[name]
    if issuer.stores_certificates != bool(source.certificate_name):
        need = "Name one to fetch" if issuer.stores_certificates else "Do not name one"
        does = "stores" if issuer.stores_certificates else "signs new"
        raise UsageError(f"The issuer {name} {does} certificates. {need}.")
    issuer.check_name(source.certificate_name)
    return issuer


def obtain(
    source: FromIssuer, cluster: str, namespace: str, old: Certificate | None, dry_run: bool
) -> Upload | None:
    """A dry run checks what it can without contacting the issuer, and gets nothing."""
    issuer = find_issuer(source, cluster, namespace)
    if old is None and not issuer.stores_certificates:
        raise CertdashError(f"The Secret holds no certificate whose names {issuer.title} can sign.")
    if dry_run:
        return None
    label = f"{issuer.title} {source.name} {source.certificate_name}".strip()
    release_connection()
    return Upload.of(issuer.obtain(old, source.certificate_name), issuer.notes, label)
