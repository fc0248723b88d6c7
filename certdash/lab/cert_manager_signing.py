"""What the stand-in for cert-manager puts into a certificate and its Secret."""

import ipaddress
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12

from certdash.lab.api import Json
from certdash.lab.certs import USAGES, Key, Pair, rsa_key

KEY_USAGES = ("digital signature", "content commitment", "key encipherment", "data encipherment")
EXTENDED_USAGES = {"server auth": USAGES["serverAuth"], "client auth": USAGES["clientAuth"]}
SUBJECT = {"countries": "C", "provinces": "ST", "localities": "L", "organizations": "O"}
SUBJECT |= {"organizationalUnits": "OU"}


class Failed(Exception):
    """With the message of the request's Ready condition."""


def new_key(spec: Json) -> Key:
    """EC unless it says otherwise, which is quicker than cert-manager's RSA."""
    wanted = spec.get("privateKey", {})
    if wanted.get("algorithm") == "RSA":
        return rsa_key(wanted.get("size", 2048))
    return ec.generate_private_key(ec.SECP384R1() if wanted.get("size") == 384 else ec.SECP256R1())


def request_for(spec: Json, key: Key) -> x509.CertificateSigningRequest:
    parts = [f"{SUBJECT[f]}={v}" for f in SUBJECT for v in spec.get("subject", {}).get(f, ())]
    parts += [f"CN={spec['commonName']}"] if spec.get("commonName") else []
    subject = spec.get("literalSubject") or ",".join(reversed(parts))
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(subject))
    names = [
        *map(x509.DNSName, spec.get("dnsNames", ())),
        *(x509.IPAddress(ipaddress.ip_address(each)) for each in spec.get("ipAddresses", ())),
        *map(x509.UniformResourceIdentifier, spec.get("uris", ())),
    ]
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(names), not subject)
    return builder.sign(key, hashes.SHA256())


def usages_of(spec: Json) -> list[x509.ExtensionType]:
    words = spec.get("usages") or ("digital signature", "key encipherment")
    signs = "cert sign" in words or spec.get("isCA", False)
    bits: Any = [each in words for each in (*KEY_USAGES, "key agreement")]
    extended = [EXTENDED_USAGES[each] for each in words if each in EXTENDED_USAGES]
    usage = x509.KeyUsage(*[*bits, signs, "crl sign" in words, False, False])
    return [usage, *([x509.ExtendedKeyUsage(extended)] if extended else [])]


def sign(
    request: x509.CertificateSigningRequest, spec: Json, ca: Pair | Key, is_acme: bool = False
) -> x509.Certificate:
    """A key alone signs for itself."""
    asked = {type(each.value): each.value for each in request.extensions}
    usages = usages_of(spec)
    stated = [asked[kind] for kind in (x509.KeyUsage, x509.ExtendedKeyUsage) if kind in asked]
    if stated and stated != usages:
        raise Failed("Error generating certificate template: encoded CSR error")
    names = asked.get(x509.SubjectAlternativeName)
    common = request.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    if is_acme and common and x509.DNSName(str(common[0].value)) not in (names or ()):
        raise Failed("The CSR PEM requests a commonName that is not present in the dnsNames")
    key, issuer = (ca.key, ca.cert.subject) if isinstance(ca, Pair) else (ca, request.subject)
    now, hours = datetime.now(UTC), int(spec.get("duration", "2160h").partition("h")[0])
    builder = x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=request.subject,
        public_key=request.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now,
        not_valid_after=now + timedelta(hours=hours),
    )
    for each in (
        x509.BasicConstraints(spec.get("isCA", False), None),
        x509.SubjectKeyIdentifier.from_public_key(request.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()),
        *usages,
        *([names] if names else []),
    ):
        builder = builder.add_extension(each, type(each) in (x509.BasicConstraints, x509.KeyUsage))
    return builder.sign(key, hashes.SHA256())


def secret_data(spec: Json, key: Key, chain: bytes, ca: bytes, password: bytes) -> dict[str, bytes]:
    is_pkcs8 = spec.get("privateKey", {}).get("encoding") == "PKCS8"
    form = PrivateFormat.PKCS8 if is_pkcs8 else PrivateFormat.TraditionalOpenSSL
    key_pem = key.private_bytes(Encoding.PEM, form, serialization.NoEncryption())
    data = {"tls.crt": chain, "tls.key": key_pem} | ({"ca.crt": ca} if ca else {})
    if {"type": "CombinedPEM"} in spec.get("additionalOutputFormats", ()):
        data["tls-combined.pem"] = key_pem + b"\n" + chain
    if password:
        lock = serialization.BestAvailableEncryption(password)
        leaf, *rest = x509.load_pem_x509_certificates(chain + ca)
        data["keystore.p12"] = pkcs12.serialize_key_and_certificates(None, key, leaf, rest, lock)
        if ca:
            trusted = [pkcs12.PKCS12Certificate(rest[-1], b"ca")]
            data["truststore.p12"] = pkcs12.serialize_java_truststore(trusted, lock)
    return data
