"""Certificates that cryptography will not make, signed for real after the edit."""

from asn1crypto import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding

from certdash.pki import pem


def wrap(tag, content):
    size = len(content)
    length = bytes([size]) if size < 128 else b"\x82" + size.to_bytes(2)
    if 128 <= size < 256:
        length = b"\x81" + bytes([size])
    return bytes([tag]) + length + content


ECDSA_SHA256 = bytes.fromhex("06082a8648ce3d040302")
SHA1_RSA = wrap(0x30, bytes.fromhex("06092a864886f70d0101050500"))
FIELDS = ("version", "serial_number", "signature", "issuer", "validity", "subject")


def altered(issued, *, digest=None, **replacements):
    """The DER of `issued` with some fields of its signed part replaced by raw bytes."""
    signed = x509.Certificate.load(issued.der)["tbs_certificate"]
    names = (*FIELDS, "subject_public_key_info", "extensions")
    fields = {name: signed[name].dump() for name in names} | replacements
    body = wrap(0x30, b"".join(fields.values()))
    key, digest = (issued.issuer or issued).key, digest or hashes.SHA256()
    is_ec = isinstance(key, ec.EllipticCurvePrivateKey)
    signature = key.sign(body, *((ec.ECDSA(digest),) if is_ec else (padding.PKCS1v15(), digest)))
    return wrap(0x30, body + fields["signature"] + wrap(0x03, b"\0" + signature))


def with_sha1(issued):
    return altered(issued, signature=SHA1_RSA, digest=hashes.SHA1())


def extensions_of(issued):
    signed = x509.Certificate.load(issued.der)["tbs_certificate"]
    return [extension.dump() for extension in signed["extensions"]]


def extensions(*encoded):
    return wrap(0xA3, wrap(0x30, b"".join(encoded)))


def name(tag, text, oid="550403"):
    pair = wrap(0x06, bytes.fromhex(oid)) + wrap(tag, text)
    return wrap(0x30, wrap(0x31, wrap(0x30, pair)))


def validity(start, end):
    return wrap(0x30, b"".join(wrap(0x18 if len(t) > 13 else 0x17, t) for t in (start, end)))


def as_pem(der, label="CERTIFICATE"):
    return pem.encode(label, der)
