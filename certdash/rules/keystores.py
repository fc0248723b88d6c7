"""The rules locked-keystore and over-budget: a value whose certificates could not be listed."""

from collections.abc import Iterator

from certdash.discovery.annotations import IGNORE, PASSWORD_FROM
from certdash.discovery.snapshot import Location
from certdash.rules.context import LocationContext
from certdash.rules.types import Finding, Severity

UNKNOWN = "so its certificates and their expiry are unknown"
WITHOUT_OPENING = (
    "If it must stay as it is, store a PEM copy of its certificates in another object, and "
    f"annotate this one with {IGNORE}."
)
KEYTOOL = "Convert it to PKCS#12 with keytool -importkeystore."
CONVERSIONS = {
    "bcfks": KEYTOOL,
    "uber": KEYTOOL,
    "kdb": "Convert it to PKCS#12 with gskcapicmd -keydb -convert.",
}
OVER_BUDGET = {
    "object": (
        "This {kind} holds far more certificates, names or keys than a scan reads of one object, "
        "so they and their expiry are unknown. Remove what is not needed, or split it."
    ),
    "namespace": (
        "This {kind} was not read, because other large objects have used up its namespace's share "
        "of a scan. Its certificates and their expiry are unknown. Remove large objects that are "
        "not needed, or move some to another namespace."
    ),
    "changes": (
        "This {kind}, or its namespace, has changed certificates too often in the last hour, so "
        "what it holds now is unknown. Stop whatever keeps rewriting it."
    ),
}


def locked_keystore(ctx: LocationContext) -> Iterator[Finding]:
    location = ctx.location
    if location.over_budget:
        yield ctx.finding("over-budget", "warning", why_locked(location))
    elif location.locked:
        is_costly = location.keystore and location.keystore.obstacle == "budget"
        # Whatever reads a file cannot be seen.
        matters = location.consumers or location.path or is_costly
        severity: Severity = "warning" if matters else "info"
        yield ctx.finding("locked-keystore", severity, why_locked(location))


def why_locked(location: Location) -> str:
    if location.over_budget:
        return OVER_BUDGET[location.over_budget].format(kind=location.ref.kind)
    obstacle = location.keystore.obstacle if location.keystore else ""
    if obstacle == "format":
        kind = location.format.rpartition("+")[2]
        named = f"a keystore in {kind.upper()} format" if kind in CONVERSIONS else "this keystore"
        advice = CONVERSIONS.get(kind, "Convert it to PKCS#12.")
        return f"certdash cannot open {named}, {UNKNOWN}. {advice} {WITHOUT_OPENING}"
    if obstacle == "cipher":
        return (
            f"This keystore is encrypted in a way that certdash does not support, {UNKNOWN}. "
            f"Export it again with the defaults of keytool or openssl. {WITHOUT_OPENING}"
        )
    naming = (
        f"Annotate this {location.ref.kind} with {PASSWORD_FROM}: KEY, or SECRET/KEY for another "
        "Secret in its namespace."
    )
    if location.path:
        naming = "Put its password in a file beside it, such as keystore.password."
    if obstacle == "budget":
        return (
            "Opening this keystore takes more work than a scan allows for one object or "
            f"namespace, {UNKNOWN}. Export it with fewer iterations, or name its password. {naming}"
        )
    if location.declared and location.declared.password_from:
        secret, key = location.declared.password_from
        where = f"key {key} of Secret {secret}" if secret else f"key {key}"
        return (
            f"{PASSWORD_FROM} names {where}, which is missing or does not open this keystore, "
            f"{UNKNOWN}. Correct the annotation or the password."
        )
    return f"This keystore's password was not found, {UNKNOWN}. {naming}"
