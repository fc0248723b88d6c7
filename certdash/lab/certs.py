"""Throwaway certificates. They share no code with pki/, which they are used to check."""

import ipaddress
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
USAGES = {
    "serverAuth": ExtendedKeyUsageOID.SERVER_AUTH,
    "clientAuth": ExtendedKeyUsageOID.CLIENT_AUTH,
}


@dataclass(frozen=True)
class Pair:
    cert: x509.Certificate
    key: Key

    @property
    def pem(self) -> bytes:
        return self.cert.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    @property
    def sha256(self) -> str:
        return self.cert.fingerprint(hashes.SHA256()).hex()

    def tls(self, *chain: "Pair", ca: "Pair | None" = None) -> dict[str, bytes]:
        """The data of a kubernetes.io/tls Secret."""
        data = {"tls.crt": b"".join(pair.pem for pair in (self, *chain)), "tls.key": self.key_pem}
        return data | ({"ca.crt": ca.pem} if ca else {})


def rsa_key(bits: int = 2048) -> Key:
    return rsa.generate_private_key(65537, bits)


def issue(
    name: str | x509.Name,
    days: float,
    issuer: Pair | None = None,
    *,
    ca: bool = False,
    names: Sequence[str] | None = None,
    usages: Collection[str] = USAGES,
    lifetime: float = 0,
    key: Key | None = None,
    now: datetime | None = None,
    extensions: Iterable[x509.ExtensionType] | None = None,
) -> Pair:
    """A certificate for `names`, or else `name`, that expires in `days`; self-signed by default.

    `lifetime` is by default a year, or enough days to make it valid now.
    `extensions` replaces the usual ones.
    """
    key = key or ec.generate_private_key(ec.SECP256R1())
    signer = issuer.key if issuer else key
    if isinstance(name, str):
        if names is None and name and name.isascii() and not ca:
            names = [name]
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)] if name else [])
    expiry = (now or datetime.now(UTC)) + timedelta(days=days)
    builder = x509.CertificateBuilder(
        issuer_name=issuer.cert.subject if issuer else name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=expiry - timedelta(days=lifetime or max(365, days + 1)),
        not_valid_after=expiry,
    )
    if extensions is None:
        extensions = _usual_extensions(key, signer, ca, names or (), usages)
    for extension in extensions:
        critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        builder = builder.add_extension(extension, critical)
    digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return Pair(builder.sign(signer, digest), key)


def _usual_extensions(
    key: Key, signer: Key, ca: bool, names: Sequence[str], usages: Collection[str]
) -> Iterator[x509.ExtensionType]:
    yield x509.BasicConstraints(ca=ca, path_length=None)
    yield x509.KeyUsage(True, False, False, False, False, ca, ca, False, False)
    yield x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    yield x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    if names:
        yield x509.SubjectAlternativeName([_general_name(name) for name in names])
    if usages and not ca:
        yield x509.ExtendedKeyUsage([USAGES[usage] for usage in usages])


def _general_name(name: str) -> x509.GeneralName:
    if "://" in name:
        return x509.UniformResourceIdentifier(name)
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
