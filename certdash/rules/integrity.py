"""Rules about a value itself: unreadable, key-mismatch, chain-order."""

from collections.abc import Iterator

from certdash.discovery.snapshot import (
    LEFT_EMPTY,
    ONLY_A_CA,
    PAIR_VIAS,
    PLACEHOLDER,
    PUBLIC_KEY,
    Location,
)
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.rules.context import LocationContext
from certdash.rules.loaders import is_refused, loaders_of
from certdash.rules.types import Finding, Severity

UNCOMPARED_KEYS: dict[str, tuple[Severity, str, str]] = {
    "unreadable": ("warning", "empty, damaged or of an unknown type", "Store the key again."),
    "encrypted": ("info", "encrypted", "Check that whatever uses it has the password."),
}


def unreadable(ctx: LocationContext) -> Iterator[Finding]:
    location = ctx.location
    if (location.problems or location.key_state in UNCOMPARED_KEYS) and is_refused(location):
        return
    is_served = any(consumer.via in PAIR_VIAS for consumer in location.consumers)
    if location.problems == (ONLY_A_CA,) and not is_served:
        message = f"{ONLY_A_CA} If it should also hold a certificate and key, add them."
        yield ctx.finding("unreadable", "info", message)
    elif location.problems and _may_be_intended(location):
        message = f"{location.problems[0]} If it should hold a certificate, store one."
        yield ctx.finding("unreadable", "info", message)
    elif location.unread:
        earlier = " What it held before is listed." if location.certificates else ""
        yield ctx.finding("unreadable", "warning", f"{' '.join(location.problems)}{earlier}")
    elif location.problems:
        rest = "The other certificates are listed. " if location.certificates else ""
        fix = "Restore the file" if location.path else "Store the value again"
        message = f"{' '.join(location.problems)} {rest}{fix} from its source."
        yield ctx.finding("unreadable", "warning", message)
    if location.key_state in UNCOMPARED_KEYS:
        severity, state, advice = UNCOMPARED_KEYS[location.key_state]
        message = (
            f"The private key in {location.private_key or location.key} is {state}, so it was not "
            f"compared with the certificate. {advice}"
        )
        yield ctx.finding("unreadable", severity, message, about="private-key")


def _may_be_intended(location: Location) -> bool:
    """Cluster API, for one, keeps the public key for a cluster's tokens in a tls.crt."""
    if location.problems not in ((LEFT_EMPTY,), (PUBLIC_KEY,)):
        return location.problems == (PLACEHOLDER,)
    return not loaders_of(location) and not any(each.certificates for each in location.earlier)


def key_mismatch(ctx: LocationContext) -> Iterator[Finding]:
    location, leaf = ctx.location, ctx.layout.leaf
    if leaf and (location.key_state == "mismatch" or (leaf.sha256, False) in location.paired):
        message = (
            f"The private key in {location.private_key or location.key} does not belong to "
            f"{leaf.label}, so programs cannot load the certificate. Store it with its own "
            "private key."
        )
        yield ctx.finding("key-mismatch", "critical", message, leaf)


def chain_unchecked(ctx: LocationContext) -> Iterator[Finding]:
    unchecked, layout = ctx.cluster.graph.unchecked, ctx.layout
    for ca in layout.too_costly:
        message = (
            f"No signature by {ca.label} was checked, because its key or exponent is far larger "
            "than clients accept. Replace it with a key of a usual size."
        )
        yield ctx.finding("chain-unchecked", "warning", message, ca)
    if not unchecked:
        return
    for certificate in filter(None, (layout.leaf, *(c for c in layout.entries if not c.may_sign))):
        if top := next((c for c in (certificate, *ctx.path(certificate)) if c in unchecked), None):
            message = (
                f"The chain of {certificate.label} was not checked to its end, so a CA may expire "
                f"before it does: too many different CAs are named {top.issuer}. Store that CA's "
                "certificate in this namespace, or reissue from a CA with a name of its own."
            )
            yield ctx.finding("chain-unchecked", "warning", message, certificate)


def chain_order(ctx: LocationContext) -> Iterator[Finding]:
    location, layout = ctx.location, ctx.layout
    leaf, stored = layout.leaf, layout.certificates
    is_sent_as_stored = location.key_state != "none" and location.format in ("pem", "tls")
    if not leaf or len(stored) < 2 or not is_sent_as_stored:
        return
    is_renewed_ca = leaf.is_ca and not leaf.names and stored[0].key_sha256 == leaf.key_sha256
    is_served = any(each.via in PAIR_VIAS for each in location.consumers)
    if stored[0] != leaf and is_renewed_ca and not is_served:
        return
    severity: Severity = "warning"
    kept, keep = ("sent", "Serve") if location.format == "tls" else ("stored", "Store")
    if stored[0] != leaf:
        fault = f"{leaf.label} is not first in the chain, but servers present the first certificate"
        severity = "critical" if location.consumers else "warning"
    elif len(layout.issuers) > 1 and not _ascends([c for c in stored if c in layout.issuers], leaf):
        fault = "The CAs in the chain are out of order, which some clients reject"
    elif _has_wrong_issuers(ctx, leaf):
        message = (
            f"None of the certificates {kept} after {leaf.label} signed it, so clients cannot "
            f"build its chain. {keep} it with its issuer, {leaf.issuer}."
        )
        yield ctx.finding("chain-order", severity, message, leaf)
        return
    else:
        return
    order = ", then ".join(each.label for each in chains.build_chain(leaf, stored))
    message = f"{fault}. {keep} the chain in this order: {order}."
    yield ctx.finding("chain-order", severity, message, leaf)


def _has_wrong_issuers(ctx: LocationContext, leaf: Certificate) -> bool:
    """As when a renewed certificate is pasted above the old one's intermediate."""
    layout, graph = ctx.layout, ctx.cluster.graph
    if layout.issuers or layout.is_stock or graph.is_root(leaf):
        return False
    if known := graph.issuer(leaf):  # clients have a root already, so it need not be sent
        return known.root is None
    return any(each.is_ca and each.subject != each.issuer for each in layout.entries)


def _ascends(issuers: list[Certificate], leaf: Certificate) -> bool:
    """Whether each one signed one before it. That allows for a CA sent in two forms."""
    sent = [leaf, *issuers[: chains.MAX_PATH]]
    return all(
        any(chains.signed_by(lower, issuer) for lower in sent[:position])
        for position, issuer in enumerate(sent[1:], 1)
    )
