"""Rewrites a PKCS#12, JKS or JCEKS value under its own passwords, and reads the result back."""

from collections.abc import Callable, Sequence

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from certdash.errors import CertdashError
from certdash.pki import der, keys, pem
from certdash.pki.certificates import Certificate, UnreadableCertificate, parse_certificate
from certdash.pki.issuing import Pair
from certdash.pki.keystores import edits, opening
from certdash.pki.keystores.entries import Entry, Store
from certdash.pki.keystores.passwords import Passwords
from certdash.pki.magic import KEYSTORE_FORMATS
from certdash.pki.search import MAX_DEPTH

DAMAGED = "The keystore is damaged. Store it again from its source."
NAME_IT = "Name it with the annotation certdash.io/password-from, or change the keystore yourself."


class NotEditable(CertdashError):
    pass


class KeystoreValue:
    def __init__(self, layers: list[bytes], kind: str, passwords: Sequence[str]) -> None:
        *self._wrappers, self._binary = layers
        self._value, self._kind, self._passwords = layers[0], kind, passwords

    @classmethod
    def of(cls, value: bytes, passwords: Sequence[str]) -> "KeystoreValue | None":
        """None for any value that is not, less any base64 around it, a store of these formats."""
        layers = [value]
        while len(layers) <= MAX_DEPTH + 1:
            for kind in opening.WRITABLE:
                if KEYSTORE_FORMATS[kind].match(layers[-1]):
                    return cls(layers, kind, passwords)
            if not (decoded := pem.decode_base64(layers[-1])):
                break
            layers.append(decoded)
        return None

    def entries(self) -> list[Entry]:
        return self._open(self._binary).entries

    def key_of(self, leaf: Certificate) -> keys.PrivateKey:
        return keys.load_der_key(self._keys_of(self.entries(), leaf)[0])

    def with_pair(self, pair: Pair, old: Certificate | None) -> bytes:
        """`old` may be left out where there is one private-key entry."""
        key = pair.key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())

        def change(entries: list[Entry]) -> list[Entry]:
            leaf = old or _only_leaf(entries)
            if not edits.holding(entries, leaf) and edits.holding(entries, pair.certificate):
                return entries
            self._keys_of(entries, leaf)
            return edits.rekey(entries, leaf, key, pair.chain)

        return self.edited(change)

    def edited(self, change: Callable[[list[Entry]], list[Entry]]) -> bytes:
        store = self._open(self._binary)
        if store.damaged:
            raise NotEditable(DAMAGED)
        if not store.is_writable:
            raise NotEditable(f"The keystore's password was not found. {NAME_IT}")
        try:
            if (wanted := change(store.entries)) == store.entries:
                return self._value
            written = store.dump(wanted)
        except (UnreadableCertificate, *der.DAMAGE):
            raise NotEditable(DAMAGED) from None
        after = self._open(written)
        if not after.is_writable or not _holds(after.entries, wanted):
            raise NotEditable("The keystore did not read back as written. Change it yourself.")
        for wrapper in reversed(self._wrappers):
            written = pem.encode_base64(written, like=wrapper)
        return written

    def _open(self, value: bytes) -> Store:
        return opening.open_store(self._kind, value, Passwords(self._passwords))

    def _keys_of(self, entries: list[Entry], leaf: Certificate) -> list[bytes]:
        held = [entry.key for entry in edits.holding(entries, leaf)]
        if held and not all(held):
            raise NotEditable(f"The password of the keystore's key was not found. {NAME_IT}")
        # Anyone can copy a certificate; only its key shows a right to its successor's.
        if {keys.fingerprint_of_der(each) for each in held} != {leaf.key_sha256}:
            raise NotEditable(f"The keystore does not hold the private key of {leaf.label}.")
        return held


def _only_leaf(entries: list[Entry]) -> Certificate:
    leaves = {entry.chain[0] for entry in entries if entry.kind == "key" and entry.chain}
    if len(leaves) != 1:
        raise NotEditable("The keystore does not hold exactly one private key.")
    return parse_certificate(leaves.pop())


def _holds(found: list[Entry], wanted: list[Entry]) -> bool:
    """PKCS#12 keeps a key's issuers as entries of their own, so those are compared as a set."""

    def outline(entries: list[Entry]) -> tuple[object, ...]:
        named = sorted((e.kind, e.alias, e.chain[:1], e.key) for e in entries if e.kind != "issuer")
        return named, {each for entry in entries for each in entry.chain}

    return outline(found) == outline(wanted)
