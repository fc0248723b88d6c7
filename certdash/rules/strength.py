"""Rules about keys that protect nothing: weak-key and published-key."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from msgspec.structs import replace

from certdash.discovery.snapshot import Location, Ref, UnpairedKey
from certdash.errors import CertdashError
from certdash.pki import chains
from certdash.pki.certificates import Certificate, printable
from certdash.pki.fingerprints import SHA256_DIGITS, parse_fingerprint
from certdash.rules import bundles
from certdash.rules.context import LocationContext
from certdash.rules.stale import Certainty, stale_pods
from certdash.rules.types import Finding
from certdash.rules.wording import visible_name
from certdash.text import count, listed

CODE = "published-key"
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


LISTED = "is on your list of published keys"
MARKED = "is marked as compromised"


def all_published_keys(added: Iterable[str] = (), marked: Iterable[str] = ()) -> dict[str, str]:
    """The built-in fingerprints and the user's, each with words to follow "The private key".

    What this returns can be given as `added` again.
    """
    if isinstance(added, dict):
        own = added
    else:
        own = {_fingerprint(each): LISTED for each in added if each.strip()}
    built_in = {each: f"is public, in {source}" for each, source in PUBLISHED_KEYS.items()}
    return built_in | own | dict.fromkeys(marked, MARKED)


def _fingerprint(text: str) -> str:
    if len(digits := parse_fingerprint(text)) != SHA256_DIGITS:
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
    published, location = ctx.cluster.published_keys, ctx.location
    for certificate in ctx.layout.certificates if ctx.cluster.has_published_keys else ():
        if origin := published.get(certificate.key_sha256):
            advice = "Reissue it with a new key now, and remove it from every trust bundle."
            yield _finding(ctx, certificate, origin, advice)
    if not location.consumers or not (location.earlier or ctx.cluster.sent):
        return
    # The same occurrence as above, so that it stays open from the write until the last restart.
    for certificate, holders in earlier_holders(location, published, ctx.cluster.sent).items():
        names = (visible_name(location.ref.namespace, workload) for workload, _ in holders)
        advice = (
            f"It is no longer stored here, but {count(len(holders), 'pod')} of "
            f"{listed(dict.fromkeys(names), 5)} may still hold it. Restart the pods."
        )
        found = _finding(ctx, certificate, published[certificate.key_sha256], advice)
        is_known = any(certainty != "unknown" for certainty in holders.values())
        yield found if is_known else replace(found, severity="warning")


def _finding(ctx: LocationContext, certificate: Certificate, origin: str, advice: str) -> Finding:
    message = f"The private key of {certificate.label} {origin}, so anyone can impersonate it."
    found = ctx.finding(CODE, "critical", f"{message} {advice}", certificate)
    return replace(found, may_be_ignored=origin != MARKED)


def earlier_holders(
    location: Location, keys: Container[str], sent: Mapping[str, Certificate] | None = None
) -> dict[Certificate, dict[tuple[Ref, str], Certainty]]:
    """The replaced certificates with these keys, and each workload and pod that may hold one."""
    holders: dict[Certificate, dict[tuple[Ref, str], Certainty]] = defaultdict(dict)
    was_held = any(c.key_sha256 in keys for each in location.earlier for c in each.certificates)
    for consumer in location.consumers:
        was_seen = sent and any(pod.check and pod.check.sha256 for pod in consumer.pods)
        for stale in stale_pods(location, consumer) if was_held or was_seen else ():
            versions = location.held_by(stale.pod, consumer.update_mode)
            served = sent.get(stale.old_sha256) if sent else None
            for each in (served, *(c for version in versions for c in version.certificates)):
                if each and each.key_sha256 in keys and each not in location.certificates:
                    holders[each][consumer.workload or consumer.ref, stale.pod.name] = (
                        stale.certainty
                    )
    return holders


def unpaired_keys(keys: Iterable[UnpairedKey], published: Mapping[str, str]) -> Iterator[Finding]:
    for each in keys:
        if origin := published.get(each.fingerprint):
            message = (
                f"A private key that is stored here without its certificate {origin}. Replace it, "
                "and any certificate that was issued for it, or delete it."
            )
            where = each.ref, each.key, each.fingerprint
            yield Finding(CODE, "critical", message, *where, may_be_ignored=origin != MARKED)
