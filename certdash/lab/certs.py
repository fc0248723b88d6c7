"""Throwaway certificates. They share no code with pki/, which they are used to check."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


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
    name: str,
    days: float,
    issuer: Pair | None = None,
    *,
    ca: bool = False,
    names: Sequence[str] = (),
    lifetime: float = 365,
    key: Key | None = None,
) -> Pair:
    """A certificate for `names`, or else `name`, that expires in `days`; self-signed by default."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    signer = issuer.key if issuer else key
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    expiry = datetime.now(UTC) + timedelta(days=days)
    builder = x509.CertificateBuilder(
        issuer_name=issuer.cert.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=expiry - timedelta(days=lifetime if lifetime > days else days + 1),
        not_valid_after=expiry,
    )
    extensions: list[tuple[x509.ExtensionType, bool]] = [
        (x509.BasicConstraints(ca=ca, path_length=None), True),
        (x509.KeyUsage(True, False, False, False, False, ca, ca, False, False), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ]
    if not ca:
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        hosts = [x509.DNSName(host) for host in names or [name]]
        extensions.append((x509.SubjectAlternativeName(hosts), False))
        extensions.append((x509.ExtendedKeyUsage(uses), False))
    for extension, critical in extensions:
        builder = builder.add_extension(extension, critical)
    return Pair(builder.sign(signer, hashes.SHA256()), key)
