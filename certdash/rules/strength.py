"""Rules about keys that protect nothing: weak-key and published-key."""

import re
from collections.abc import Iterable, Iterator

from certdash.errors import CertdashError
from certdash.pki import chains
from certdash.pki.certificates import Certificate, printable
from certdash.rules import bundles
from certdash.rules.context import LocationContext
from certdash.rules.types import Finding

MIN_BITS = {"RSA": 2048, "EC": 256}
BROKEN_HASHES = {"md2": "MD2", "md5": "MD5", "sha1": "SHA-1"}

# SHA-256 of the SubjectPublicKeyInfo -> where the private key can be had.
PUBLISHED_KEYS = {
    "da6f8702e4b866edec3ef508dc1ef77a25a2816281b57753b7094861663b1302": (
        "the Agones Helm chart, as its controller's key"
    ),
    "911ed19010c891f48a867a7df712ca25086fd782e6870c97e7162f113c5c6923": (
        "the Agones Helm chart, as its allocator's and client CA's key"
    ),
}


def all_published_keys(added: Iterable[str] = ()) -> frozenset[str]:
    """The built-in fingerprints and the user's, which may have colons or capitals."""
    return frozenset([*PUBLISHED_KEYS, *(_fingerprint(each) for each in added if each.strip())])


def _fingerprint(text: str) -> str:
    digits = text.strip().lower().removeprefix("sha256").replace(":", "")
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise CertdashError(
            f'The published key "{printable(text[:20])}..." is not a SHA-256 fingerprint. Give the '
            "64 hex digits of the hash of its SubjectPublicKeyInfo."
        )
    return digits


def weakness(certificate: Certificate) -> str:
    """What is wrong with its key or signature, to follow "has"; "" where nothing is."""
    if certificate.key_type == "DSA":
        return "a DSA key, which current TLS does not accept"
    least = MIN_BITS.get(certificate.key_type, 0)
    if certificate.key_bits < least:
        return (
            f"a {certificate.key_bits}-bit {certificate.key_type} key, below the minimum of {least}"
        )
    broken = BROKEN_HASHES.get(certificate.signature_hash)
    if broken and not chains.is_self_signed(certificate):  # nobody checks a root's own signature
        return f"a signature made with {broken}, which current clients reject"
    return ""


def weak_key(ctx: LocationContext) -> Iterator[Finding]:
    layout = ctx.layout
    in_use = [layout.leaf, *ctx.path(layout.leaf)] if layout.leaf else []
    in_use = [each for each in in_use if each is layout.leaf or each in layout.issuers]
    if layout.entries and not layout.is_stock:
        in_use += bundles.relied_on(ctx)
    for certificate in in_use:
        if fault := weakness(certificate):
            message = (
                f"{certificate.label} has {fault}. Replace it with a certificate that has a "
                "2048-bit RSA or P-256 key and a SHA-256 signature, or stronger."
            )
            yield ctx.finding("weak-key", "warning", message, certificate)


def published_key(ctx: LocationContext) -> Iterator[Finding]:
    if not ctx.cluster.has_published_keys:
        return
    for certificate in ctx.layout.certificates:
        if certificate.key_sha256 in ctx.cluster.published_keys:
            source = PUBLISHED_KEYS.get(certificate.key_sha256)
            origin = f"is public, in {source}" if source else "is on your list of published keys"
            message = (
                f"The private key of {certificate.label} {origin}, so anyone can impersonate it. "
                "Reissue it with a new key now, and remove it from every trust bundle."
            )
            yield ctx.finding("published-key", "critical", message, certificate)
