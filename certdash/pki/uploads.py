"""Turns what people upload or paste into a certificate and key, and says what it corrected."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from certdash.errors import CertdashError, Exit
from certdash.pki import archives, chains, embedded, keys, magic, pem, reading, search
from certdash.pki.budget import Budget
from certdash.pki.certificates import Certificate, UnreadableCertificate, parse_certificate
from certdash.pki.issuing import Pair
from certdash.pki.keystores import opening
from certdash.pki.keystores.passwords import Passwords
from certdash.text import listed

MAX_UPLOAD_BYTES = 1024 * 1024  # all that a Secret can hold
MAX_KEYS = 8

_DER_KEY = re.compile(rb"\x30(?:[\x00-\x7f]|\x81.|\x82..)(?:\x02\x01[\0\1]|\x30.\x06)", re.DOTALL)
_WRONG_BLOCKS = {
    "CERTIFICATE REQUEST": "a signing request; give the certificate that the CA sent back",
    "NEW CERTIFICATE REQUEST": "a signing request; give the certificate that the CA sent back",
    "PUBLIC KEY": "a public key",
    "RSA PUBLIC KEY": "a public key",
    "X509 CRL": "a revocation list",
}


class BadUpload(CertdashError):
    pass


class KeyMismatch(BadUpload):
    exit_status = Exit.REFUSED


@dataclass(frozen=True)
class Upload:
    pair: Pair  # its chain ends in the root, if that was given
    notes: tuple[str, ...] = ()  # sentences for the plan


@dataclass
class _Parts:
    certificates: list[Certificate] = field(default_factory=list)
    private_keys: list[keys.PrivateKey] = field(default_factory=list)
    wrong_inputs: list[str] = field(default_factory=list)
    ordered: bool = True  # False once a container that has no order is among them


def read_upload(*values: bytes, password: str = "", key: keys.PrivateKey | None = None) -> Upload:
    """The values may hold certificates and keys in any format, order and split.

    `key` is one that certdash already holds, as when a signing request is answered.
    """
    parts = _gather(values, password)
    certificates = _certificates(parts)
    candidates = [key] if key else parts.private_keys
    if not candidates:
        also = f" The upload includes {parts.wrong_inputs[0]}." if parts.wrong_inputs else ""
        raise BadUpload(f"There is no private key. Give the certificate's key as well.{also}")
    by_fingerprint = {keys.fingerprint(each): each for each in candidates}
    leaf = _leaf(certificates, set(by_fingerprint))
    chain = chains.build_chain(leaf, certificates)
    others = tuple(each for each in certificates if each not in chain)
    notes = []
    if parts.ordered and tuple(each for each in certificates if each in chain) != chain:
        order = ", ".join(each.label for each in chain)
        notes.append(f"The chain was in the wrong order, and was reordered: {order}.")
    if others:
        labels = listed((each.label for each in others), 5)
        notes.append(f"Certificates outside the chain of {leaf.label} were left out: {labels}.")
    return Upload(Pair(by_fingerprint[leaf.key_sha256], chain), tuple(notes))


def read_pair(*values: bytes) -> Pair:
    return read_upload(*values).pair


def read_certificates(*values: bytes) -> tuple[Certificate, ...]:
    """For a CA or a bundle, which comes without a key."""
    return _certificates(_gather(values, password="", with_keys=False))


def read_intermediates(*values: bytes) -> tuple[Certificate, ...]:
    """Empty unless the values are an intermediate CA, with or without its issuers, and no key."""
    given = [value for value in values if value.strip()]
    if sum(map(len, given)) > MAX_UPLOAD_BYTES:
        return ()
    read = [reading.read_value(value) for value in _unpacked(given)]
    if any(each.has_key or each.locked or each.problems or not each.certificates for each in read):
        return ()
    found = chains.order_chain([c for each in read for c in each.certificates])
    is_intermediate = found and found[0].is_ca and not chains.is_self_signed(found[0])
    return found if is_intermediate else ()


def _certificates(parts: _Parts) -> tuple[Certificate, ...]:
    if parts.certificates:
        return tuple(dict.fromkeys(parts.certificates))
    if parts.wrong_inputs:
        raise BadUpload(f"There is no certificate. The upload is {parts.wrong_inputs[0]}.")
    if parts.private_keys:
        raise BadUpload("There is a private key but no certificate. Give the certificate as well.")
    raise BadUpload(
        "There is no certificate. Give PEM (-----BEGIN CERTIFICATE-----), DER, PKCS#7 or PKCS#12."
    )


def _leaf(certificates: Sequence[Certificate], fingerprints: set[str]) -> Certificate:
    keyed = [each for each in certificates if each.key_sha256 in fingerprints]
    expected = chains.find_leaf(certificates)
    if not keyed:
        raise KeyMismatch(
            f"The private key does not match the certificate {expected.label} (key-mismatch). "
            "Give the key that it was issued for."
        )
    leaves = [
        one for one in keyed[:MAX_KEYS] if not any(chains.issued_by(c, one) for c in certificates)
    ]
    if not leaves:
        raise KeyMismatch(
            f"The private key belongs to the CA {keyed[0].label}, and does not match the "
            f"certificate {expected.label} (key-mismatch). Give that certificate's own key."
        )
    if len(leaves) > 1:
        found = " and ".join(f"{one.label} (until {one.not_after.date()})" for one in leaves[:2])
        raise BadUpload(f"Both {found} come with their key. Give only the one to install.")
    return leaves[0]


def _gather(values: Sequence[bytes], password: str, with_keys: bool = True) -> _Parts:
    if sum(map(len, values)) > MAX_UPLOAD_BYTES:
        raise BadUpload(f"The upload is over {MAX_UPLOAD_BYTES // 2**20} MiB, too large to store.")
    parts = _Parts(ordered=not any(map(archives.is_zip, values)))
    for value in _unpacked(values):
        value = _unwrapped(value)
        if magic.PKCS12.match(value):
            _open_pkcs12(parts, value, password)
            continue
        _find_certificates(parts, value, with_keys)
        if with_keys:
            _find_keys(parts, value, password)
    return parts


def _unpacked(values: Sequence[bytes]) -> list[bytes]:
    """With the files of each ZIP file in its place. The upload's limit holds for them all."""
    files: list[bytes] = []
    for value in dict.fromkeys(values):
        if archives.is_zip(packed := _unwrapped(value)):
            files += archives.files_in(packed, max(MAX_UPLOAD_BYTES - sum(map(len, files)), 0))
        else:
            files.append(value)
    return list(dict.fromkeys(filter(None, files)))


def _unwrapped(value: bytes) -> bytes:
    """Less any base64 around it, as in what `kubectl get secret` prints."""
    for _ in range(search.MAX_DEPTH):
        value = search.as_utf8(value)
        decoded = pem.decode_base64(value)
        if not decoded:
            break
        value = decoded
    return value


def _find_certificates(parts: _Parts, value: bytes, with_keys: bool) -> None:
    contents = reading.read_value(value)
    if contents.problems:
        raise BadUpload(f"{contents.problems[0]} Copy or export it again.")
    if with_keys and contents.format in ("jks", "jceks", "bks"):
        parts.wrong_inputs.append(
            "a Java keystore, whose key certdash cannot read; convert it with "
            "keytool -importkeystore -deststoretype PKCS12"
        )
    parts.certificates += contents.certificates
    parts.ordered &= contents.format != "pkcs7"
    parts.wrong_inputs += [
        _WRONG_BLOCKS[b.label] for b in pem.blocks(value) if b.label in _WRONG_BLOCKS
    ]


def _find_keys(parts: _Parts, value: bytes, password: str) -> None:
    if _DER_KEY.match(value) and not reading.read_value(value):
        parts.private_keys.append(keys.load_der_key(value, password))
        return
    texts = [value, *embedded.decoded_runs(value)]
    found = [block for text in texts for block in pem.blocks(text) if block.is_private_key]
    if len(found) > MAX_KEYS:
        raise BadUpload(f"There are more than {MAX_KEYS} private keys. Give only one.")
    parts.private_keys += [keys.load_block(block, password) for block in found]


def _open_pkcs12(parts: _Parts, value: bytes, password: str) -> None:
    passwords = Passwords([password], Budget(keys.MAX_ROUNDS))
    store = opening.open_store("pkcs12", value, passwords)
    held = [entry.key for entry in store.entries if entry.kind == "key"]
    if store.locked or not all(held):
        if passwords.obstacle == "budget":
            limit = f"{keys.MAX_ROUNDS:,} rounds"
            raise keys.UnreadableKey(
                f"The file's encryption takes more than {limit}. Export it with fewer."
            )
        if passwords.obstacle:
            raise BadUpload("The PKCS#12 file's cipher is not supported. Export it with AES.")
        raise keys.PasswordNeeded(
            "The password does not open the PKCS#12 file."
            if password
            else "The PKCS#12 file is encrypted. Give its password."
        )
    if len(held) > MAX_KEYS:
        raise BadUpload(f"There are more than {MAX_KEYS} private keys. Give only one.")
    try:
        parts.certificates += map(parse_certificate, opening.certificates_in(store))
    except UnreadableCertificate:
        store.damaged = True
    if store.damaged:
        raise BadUpload("The PKCS#12 file is damaged or cut short. Export it again.")
    parts.private_keys += map(keys.load_der_key, held)
    parts.ordered = False
