"""Throwaway certificates, made without certdash's own issuing code so that they can check it."""

import base64
import datetime as dt
import functools
import ipaddress
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID

from certdash.lab.certs import Pair
from certdash.pki.certificates import parse_certificate

USAGES = {
    "serverAuth": ExtendedKeyUsageOID.SERVER_AUTH,
    "clientAuth": ExtendedKeyUsageOID.CLIENT_AUTH,
}


@dataclass(frozen=True)
class Issued(Pair):
    issuer: "Issued | None" = None

    @property
    def der(self):
        return self.cert.public_bytes(serialization.Encoding.DER)

    @property
    def chain_pem(self):
        """The certificate and its intermediates, without the root."""
        has_intermediate = self.issuer and self.issuer.issuer
        return self.pem + (self.issuer.chain_pem if has_intermediate else b"")

    @functools.cached_property
    def parsed(self):
        """As a snapshot holds it."""
        return parse_certificate(self.der)

    def pkcs12(self, password=""):
        encryption = serialization.NoEncryption()
        if password:
            encryption = serialization.BestAvailableEncryption(password.encode())
        issuers = [self.issuer.cert] if self.issuer else None
        return pkcs12.serialize_key_and_certificates(b"", self.key, self.cert, issuers, encryption)

    def secret_data(self):
        """The `data` of a kubernetes.io/tls Secret."""
        return {"tls.crt": b64(self.chain_pem), "tls.key": b64(self.key_pem)}


def issue(
    name="example.test",
    days=365,
    issuer=None,
    *,
    ca=False,
    names=None,
    usages=("serverAuth", "clientAuth"),
    key=None,
    lifetime=None,
    now=None,
    extensions=None,
):
    """A certificate that expires `days` from `now`; self-signed when there is no issuer.

    `name` is a common name ("" for an empty subject) or an x509.Name. `lifetime` is in days, by
    default a year or as much as makes it valid now. `extensions` replaces the usual ones.
    """
    key = key or ec.generate_private_key(ec.SECP256R1())
    signer = issuer.key if issuer else key
    subject = name if isinstance(name, x509.Name) else _subject(name)
    expiry = (now or dt.datetime.now(dt.UTC)) + dt.timedelta(days=days)
    builder = x509.CertificateBuilder(
        issuer_name=issuer.cert.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=expiry - dt.timedelta(days=lifetime or max(365, days + 1)),
        not_valid_after=expiry,
    )
    if names is None:
        is_host = isinstance(name, str) and name and name.isascii() and not ca
        names = [name] if is_host else []
    if extensions is None:
        extensions = _extensions(key, signer, ca, names, usages)
    for extension in extensions:
        critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        builder = builder.add_extension(extension, critical)
    digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return Issued(builder.sign(signer, digest), key, issuer)


def authority(name="Test CA", days=3650, issuer=None, **options):
    return issue(name, days, issuer, ca=True, **options)


@functools.cache
def rsa_key(bits=2048, number=0):
    """Slow to make, so shared: ask for another `number` to get a different one."""
    return rsa.generate_private_key(65537, bits)


def b64(data):
    return base64.b64encode(data).decode()


def _subject(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)] if name else [])


def _extensions(key, signer, ca, names, usages):
    yield x509.BasicConstraints(ca=ca, path_length=None)
    yield x509.KeyUsage(True, False, False, False, False, ca, ca, False, False)
    yield x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    yield x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    if names:
        yield x509.SubjectAlternativeName([_general_name(name) for name in names])
    if usages and not ca:
        yield x509.ExtendedKeyUsage([USAGES[usage] for usage in usages])


def _general_name(name):
    if "://" in name:
        return x509.UniformResourceIdentifier(name)
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
