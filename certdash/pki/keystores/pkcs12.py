"""PKCS#12 (RFC 7292). A rewrite keeps every bag and every part that it need not change."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from certdash.pki import der, keys
from certdash.pki.budget import Budget
from certdash.pki.keystores import asn1, ciphers, derivation
from certdash.pki.keystores.entries import Entry, Store
from certdash.pki.keystores.passwords import Passwords

_DATA, _ENCRYPTED_DATA = "1.2.840.113549.1.7.1", "1.2.840.113549.1.7.6"
_KEY, _SHROUDED_KEY, _CERTIFICATE, _NESTED = (f"1.2.840.113549.1.12.10.1.{n}" for n in (1, 2, 3, 6))
_X509 = "1.2.840.113549.1.9.22.1"
_ALIAS, _KEY_ID = "1.2.840.113549.1.9.20", "1.2.840.113549.1.9.21"
# Java ignores a certificate that has neither a key nor this attribute.
_TRUSTED, _ANY_USAGE = "2.16.840.1.113894.746875.1.1", "2.5.29.37.0"


@dataclass(frozen=True)
class _Bag:
    kind: str
    value: bytes = field(repr=False)
    attributes: dict[str, bytes]  # each one's SET of values

    def attribute(self, name: str) -> bytes:
        values = asn1.items(self.attributes[name]) if name in self.attributes else []
        return der.content(values[0]) if values else b""

    @property
    def alias(self) -> str:
        return self.attribute(_ALIAS).decode("utf-16-be", "replace")

    def named(self, alias: str) -> "_Bag":
        if alias == self.alias:
            return self
        name = asn1.encode(0x31, asn1.encode(0x1E, alias.encode("utf-16-be")))
        return replace(self, attributes=self.attributes | {_ALIAS: name})

    def dump(self) -> bytes:
        pairs = sorted(asn1.sequence(asn1.oid(name), v) for name, v in self.attributes.items())
        attributes = asn1.encode(0x31, *pairs) if pairs else b""
        return asn1.sequence(asn1.oid(self.kind), asn1.encode(0xA0, self.value), attributes)


@dataclass
class _Part:
    stored: bytes = field(repr=False)
    positions: range = range(0)  # of its bags
    scheme: bytes = b""  # if it is encrypted
    password: str = field(default="", repr=False)


class Pkcs12(Store):
    def __init__(self, value: bytes, passwords: Passwords) -> None:
        """Raises one of der.DAMAGE."""
        super().__init__()
        self._bags: list[_Bag] = []
        self._key_passwords: dict[int, str] = {}
        self._leaves: dict[int, int] = {}  # from a key's position to its certificate's
        _, safe, *mac = asn1.items(value)
        content = asn1.octets(der.content(asn1.items(safe)[1]))
        self._parts = [self._open_part(part, passwords) for part in asn1.items(content)]
        self._mac_data, self._mac_password = b"".join(mac[:1]), ""
        self.is_writable = not self.locked and self._verify(content, passwords)
        self.entries = list(self._list_entries(passwords))
        closed = any(each.kind == "key" and not each.key for each in self.entries)
        self.needs_password = closed or not self.is_writable

    def _open_part(self, stored: bytes, passwords: Passwords) -> _Part:
        part, (kind, wrapped) = _Part(stored), asn1.items(stored)
        opened: tuple[str, bytes] | None = None
        if asn1.dotted(kind) == _DATA:
            opened = "", asn1.octets(der.content(wrapped))
        elif asn1.dotted(kind) == _ENCRYPTED_DATA:
            _, part.scheme, data = asn1.items(asn1.items(der.content(wrapped))[1])
            attempt = partial(ciphers.decrypt, part.scheme, asn1.octets(data))
            opened = passwords.find(lambda password: attempt(password, passwords.budget))
        else:
            passwords.obstacle = "cipher"
        if opened:
            part.password, first = opened[0], len(self._bags)
            self._add_bags(opened[1])
            part.positions = range(first, len(self._bags))
        self.locked |= not opened
        return part

    def _add_bags(self, contents: bytes, depth: int = 0) -> None:
        for bag in asn1.items(contents):
            if len(self._bags) > asn1.MOST_ITEMS or depth > 3:
                raise ValueError("too many bags")
            kind, value, *rest = asn1.items(bag)
            if asn1.dotted(kind) == _NESTED:
                self._add_bags(der.content(value), depth + 1)
                continue
            pairs = map(asn1.items, asn1.items(rest[0]) if rest else ())
            attributes = {asn1.dotted(name): values for name, values in pairs}
            self._bags.append(_Bag(asn1.dotted(kind), der.content(value), attributes))

    def _verify(self, content: bytes, passwords: Passwords) -> bool:
        if not self._mac_data:
            return True
        stated = asn1.octets(asn1.items(asn1.items(self._mac_data)[0])[1])
        mac = partial(derivation.pkcs12_mac, self._mac_data)
        found = passwords.find(lambda password: mac(password, content, passwords.budget) == stated)
        self._mac_password = found[0] if found else ""
        return bool(found)

    def _list_entries(self, passwords: Passwords) -> Iterator[Entry]:
        bags = self._bags
        certificates = {at: each for at, bag in enumerate(bags) if (each := _certificate_in(bag))}
        held = [at for at, bag in enumerate(bags) if bag.kind in (_KEY, _SHROUDED_KEY)]
        by_id: dict[bytes, int] = {}
        by_key: dict[str, int] = {}
        for at, certificate in certificates.items() if held else ():
            if _TRUSTED not in bags[at].attributes:
                by_id.setdefault(bags[at].attribute(_KEY_ID), at)
                by_key.setdefault(_key_sha256(certificate), at)
        for at in held:
            key = self._open_key(at, passwords)
            leaf = by_id.get(key_id) if (key_id := bags[at].attribute(_KEY_ID)) else None
            if leaf is None and (fingerprint := keys.fingerprint_of_der(key)):
                leaf = by_key.get(fingerprint)
            if leaf is not None:
                self._leaves[at] = leaf
            chain = () if leaf is None else (certificates[leaf],)
            yield Entry("key", bags[at].alias, chain, key, at)
        leaves = set(self._leaves.values())
        for at, certificate in certificates.items():
            if at not in leaves:
                is_trusted = _TRUSTED in bags[at].attributes or not held
                alias = bags[at].alias
                yield Entry("trusted" if is_trusted else "issuer", alias, (certificate,), b"", at)
        for at, bag in enumerate(bags):
            if at not in certificates and bag.kind not in (_KEY, _SHROUDED_KEY):
                yield Entry("secret", bag.alias, position=at)

    def _open_key(self, position: int, passwords: Passwords) -> bytes:
        bag = self._bags[position]
        if bag.kind == _KEY:
            return bag.value
        opened = passwords.find(lambda each: ciphers.decrypt_key(bag.value, each, passwords.budget))
        self._key_passwords[position], key = opened or ("", b"")
        return key

    def dump(self, entries: Sequence[Entry]) -> bytes:
        bags = self._edited_bags(entries)
        parts = []
        for part in self._parts:
            wanted = [bag for at in part.positions for bag in bags.get(at, ())]
            is_same = wanted == [self._bags[at] for at in part.positions]
            parts.append(part.stored if is_same else _dump_part(part, wanted))
        if -1 in bags:
            parts.append(_dump_part(_Part(b""), bags[-1]))
        content, mac_data = asn1.sequence(*parts), b""
        if self._mac_data:
            info, *salting = asn1.items(self._mac_data)
            mac = derivation.pkcs12_mac(self._mac_data, self._mac_password, content, Budget())
            mac_data = asn1.sequence(asn1.sequence(asn1.items(info)[0], asn1.string(mac)), *salting)
        return asn1.sequence(b"\x02\x01\x03", asn1.tagged(_DATA, asn1.string(content)), mac_data)

    def _edited_bags(self, entries: Sequence[Entry]) -> dict[int, list[_Bag]]:
        """What takes the place of each bag. New ones follow the certificate before them."""
        before = {entry.position: entry for entry in self.entries}
        loose = {entry.chain[0] for entry in entries if entry.kind == "issuer"}
        edited: dict[int, list[_Bag]] = {}
        last = next((at for at, bag in enumerate(self._bags) if bag.kind == _CERTIFICATE), -1)
        for entry in entries:
            at = entry.position
            if at < 0:
                trusted = {_TRUSTED: asn1.encode(0x31, asn1.oid(_ANY_USAGE))}
                added = _holding(_Bag(_CERTIFICATE, b"", trusted), entry.chain[0])
                edited.setdefault(last, []).append(added.named(entry.alias))
                continue
            bag = self._bags[at].named(entry.alias)
            if entry.kind != "key":
                edited[at] = [_holding(bag, entry.chain[0]) if entry.chain else bag]
                last = at if entry.chain else last
                continue
            edited[at] = [bag if entry.key == before[at].key else self._with_key(at, entry.key)]
            if entry.chain:
                last = self._leaves[at]
                issuers = [each for each in entry.chain[1:] if each not in loose]
                loose.update(issuers)
                edited[last] = [
                    _holding(self._bags[last], entry.chain[0]),
                    *(_holding(_Bag(_CERTIFICATE, b"", {}), each) for each in issuers),
                ]
        return edited

    def _with_key(self, position: int, key: bytes) -> _Bag:
        bag = self._bags[position]
        if bag.kind == _SHROUDED_KEY:
            key = ciphers.encrypt_key(bag.value, key, self._key_passwords[position])
        return replace(bag, value=key)


def _certificate_in(bag: _Bag) -> bytes:
    if bag.kind != _CERTIFICATE:
        return b""
    kind, value = asn1.items(bag.value)
    return asn1.octets(der.content(value)) if asn1.dotted(kind) == _X509 else b""


def _holding(bag: _Bag, certificate: bytes) -> _Bag:
    return replace(bag, value=asn1.tagged(_X509, asn1.string(certificate)))


def _key_sha256(certificate: bytes) -> str:
    try:
        return hashlib.sha256(der.public_key_info(certificate)).hexdigest()
    except der.DAMAGE:
        return ""


def _dump_part(part: _Part, bags: list[_Bag]) -> bytes:
    contents = asn1.sequence(*(bag.dump() for bag in bags))
    if not part.scheme:
        return asn1.tagged(_DATA, asn1.string(contents))
    scheme, data = ciphers.encrypt(part.scheme, contents, part.password)
    info = asn1.sequence(asn1.oid(_DATA), scheme, asn1.encode(0x80, data))
    return asn1.tagged(_ENCRYPTED_DATA, asn1.sequence(b"\x02\x01\x00", info))
