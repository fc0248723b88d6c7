"""Makes certificates and requests. Each takes a new key."""

import datetime as dt
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding

from certdash.pki import chains, keys, profiles
from certdash.pki.certificates import Certificate, parse_certificate
from certdash.pki.profiles import CannotIssue, Profile

BACKDATE = dt.timedelta(minutes=5)  # for clients whose clocks are behind
CA_LIFETIME = dt.timedelta(days=3650)
LEAF_LIFETIME = dt.timedelta(days=365)
_END_OF_TIME = dt.datetime(9999, 12, 31, 23, 59, 59, tzinfo=dt.UTC)


@dataclass(frozen=True)
class Pair:
    """A private key, its certificate, and then that certificate's issuers in order."""

    key: keys.PrivateKey = field(repr=False)
    chain: tuple[Certificate, ...]

    @property
    def certificate(self) -> Certificate:
        return self.chain[0]

    @property
    def chain_pem(self) -> bytes:
        return b"".join(certificate.pem for certificate in self.chain)

    @property
    def key_pem(self) -> bytes:
        return keys.dump_key(self.key)

    @property
    def matches(self) -> bool:
        return keys.fingerprint(self.key) == self.certificate.key_sha256


@dataclass(frozen=True)
class Request:
    """A certificate signing request, and the key to keep until it is answered."""

    key: keys.PrivateKey = field(repr=False)
    pem: bytes

    @property
    def key_pem(self) -> bytes:
        return keys.dump_key(self.key)


def reissue(
    old: Certificate,
    ca: Pair | None,
    now: dt.datetime,
    *,
    lifetime: dt.timedelta | None = None,
    min_bits: int = 0,
    key: keys.PrivateKey | None = None,
) -> Pair:
    """The same names, usages, lifetime and kind of key. Self-signed where `ca` is None."""
    key = key or keys.generate_key(old.key_type, max(old.key_bits, min_bits))
    return _sign(profiles.profile_of(old), key, ca, now, lifetime or old.lifetime)


def new_ca(common_name: str, now: dt.datetime, *, key_type: str = "EC", bits: int = 0) -> Pair:
    if not common_name.strip():
        raise CannotIssue("A CA needs a name.")
    profile = profiles.ca_profile(profiles.subject_named(common_name))
    return _sign(profile, keys.generate_key(key_type, bits), None, now, CA_LIFETIME)


def successor_ca(old: Certificate, now: dt.datetime) -> Pair:
    """A root to follow `old`, named after it and the time.

    The name must differ: where a bundle holds two CAs of one name and either lacks key
    identifiers, OpenSSL tries only the first.
    """
    before = profiles.profile_of(old)
    stamp = f"@{int(now.timestamp())}"
    if old.label.endswith(stamp):
        stamp = f"@{int(now.timestamp()) + 1}"
    named = before.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    stem = re.sub(r"@\d+$", "", str(named[-1].value)) if named else "ca"
    stem = stem.encode()[: profiles.MAX_COMMON_NAME - len(stamp)].decode(errors="ignore")
    others = [each for each in before.subject if each.oid != x509.NameOID.COMMON_NAME]
    subject = x509.Name([*others, x509.NameAttribute(x509.NameOID.COMMON_NAME, stem + stamp)])
    key = keys.generate_key(old.key_type, old.key_bits)
    lifetime = max(old.lifetime, CA_LIFETIME)
    return _sign(profiles.ca_profile(subject, before.extensions), key, None, now, lifetime)


def new_leaf(
    common_name: str,
    names: Iterable[str],
    ca: Pair | None,
    now: dt.datetime,
    *,
    usages: Iterable[str] = ("serverAuth",),
    lifetime: dt.timedelta = LEAF_LIFETIME,
    key_type: str = "EC",
) -> Pair:
    profile = profiles.leaf_profile(common_name, names, usages, key_type)
    return _sign(profile, keys.generate_key(key_type), ca, now, lifetime)


def request_like(old: Certificate) -> Request:
    return request_for(profiles.profile_of(old), keys.generate_key(old.key_type, old.key_bits))


def new_request(
    common_name: str,
    names: Iterable[str],
    *,
    usages: Iterable[str] = ("serverAuth",),
    key_type: str = "EC",
    bits: int = 0,
) -> Request:
    profile = profiles.leaf_profile(common_name, names, usages, key_type)
    return request_for(profile, keys.generate_key(key_type, bits))


def request_for(profile: Profile, key: keys.PrivateKey) -> Request:
    builder = x509.CertificateSigningRequestBuilder(profile.subject)
    for extension, critical in profile.extensions:
        builder = builder.add_extension(extension, critical)
    return Request(key, builder.sign(key, _digest(key)).public_bytes(Encoding.PEM))


def _sign(
    profile: Profile,
    key: keys.PrivateKey,
    ca: Pair | None,
    now: dt.datetime,
    lifetime: dt.timedelta,
) -> Pair:
    if ca:
        _check_ca(ca, now)
    not_before, not_after = _validity(now, lifetime, ca)
    builder = x509.CertificateBuilder(
        issuer_name=profiles.load(ca.certificate).subject if ca else profile.subject,
        subject_name=profile.subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=not_before,
        not_valid_after=not_after,
    )
    for extension, critical in (*profile.extensions, *_identifiers(key, ca)):
        builder = builder.add_extension(extension, critical)
    signer = ca.key if ca else key
    issued = parse_certificate(builder.sign(signer, _digest(signer)).public_bytes(Encoding.DER))
    above = ca.chain if ca else ()
    for issuer in above:
        if forbidden := chains.forbidden_names(issuer, issued.names):
            raise CannotIssue(
                f"The name constraints of {issuer.label} do not allow {forbidden[0]}."
            )
    return Pair(key, (issued, *(each for each in above if not chains.is_self_signed(each))))


def _check_ca(ca: Pair, now: dt.datetime) -> None:
    label = ca.certificate.label
    if not ca.matches:
        raise CannotIssue(f"The private key stored with the CA {label} does not belong to it.")
    if not ca.certificate.may_sign:
        raise CannotIssue(f"{label} is not a CA, so clients would reject what it signs.")
    for each in ca.chain:
        if each.not_after <= now:
            raise CannotIssue(
                f"The CA {each.label} expired on {each.not_after.date()}. Change to a new CA."
            )
        if each.not_before > now + BACKDATE:
            raise CannotIssue(f"The CA {each.label} is not valid until {each.not_before.date()}.")


def _validity(
    now: dt.datetime, lifetime: dt.timedelta, ca: Pair | None
) -> tuple[dt.datetime, dt.datetime]:
    if lifetime <= dt.timedelta(0):
        raise CannotIssue("The lifetime must be more than zero.")
    start = (now - min(BACKDATE, lifetime / 10)).replace(microsecond=0)
    limit = min(each.not_after for each in ca.chain) if ca else _END_OF_TIME
    return start, start + min(lifetime, limit - start)


def _identifiers(key: keys.PrivateKey, ca: Pair | None) -> list[profiles.Extension]:
    own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    # The CA's own identifier, however it was derived: OpenSSL refuses any other.
    authority = ca.certificate.key_id if ca else own.digest
    if ca and not authority:
        authority = x509.SubjectKeyIdentifier.from_public_key(ca.key.public_key()).digest
    return [(own, False), (x509.AuthorityKeyIdentifier(authority, None, None), False)]


def _digest(key: keys.PrivateKey) -> Any:
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.key_size > 256:
        return hashes.SHA384()
    needs_one = isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey)
    return hashes.SHA256() if needs_one else None
