"""Reads values, and remembers what each gave."""

import copy
import hashlib
import hmac
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from certdash.pki.budget import Budget, Ledger, Meter, Postponed
from certdash.pki.cache import Cache
from certdash.pki.certificates import parse_certificate
from certdash.pki.contents import NOTHING, Contents
from certdash.pki.keystores.passwords import Passwords
from certdash.pki.plain import read_plain
from certdash.pki.search import Search

__all__ = ["NOTHING", "Contents", "Reader", "read_value"]  # with what reading returns

# What a keystore gave, which of the passwords it took, and the work that it spent. Every scan in
# a process shares this. Its keys are HMACs, so that they are no help in guessing a password.
_UNLOCKED: Cache[bytes, tuple[Contents, tuple[int, ...], int]] = Cache(20_000)
_HMAC_KEY = os.urandom(32)


class Subject(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...


class Reader:
    """Parses each distinct value and certificate once. It remembers digests, never values."""

    def __init__(self, capacity: int = 100_000) -> None:
        self._values: Cache[bytes, Contents] = Cache(capacity)
        self._parse = lru_cache(capacity)(parse_certificate)
        self.ledger = Ledger()
        self.subject: Subject | None = None  # the API object that is being parsed
        self.open_meter: Meter | None = None  # its own, once it has turned out to be costly
        self.postpones = False

    def sibling(self, postpones: bool = False) -> "Reader":
        """For another thread. It shares what this one remembers."""
        other = copy.copy(self)
        other.subject, other.open_meter, other.postpones = None, None, postpones
        return other

    def meter(self) -> Meter | None:
        """None for what no tenant wrote, such as a node's files."""
        if self.open_meter is None and (ref := self.subject):
            if self.postpones:
                raise Postponed
            self.open_meter = self.ledger.meter_for((ref.kind, ref.namespace), ref.name)
        return self.open_meter

    def read(self, value: bytes) -> Contents:
        """Of a keystore, only what it shows without any password; `unlock` gives the rest."""
        if len(value) < 40 and value.isascii() and b"----" not in value:
            return NOTHING
        digest = hashlib.sha256(value).digest()
        contents = self._values.get(digest)
        if contents is None:
            contents = read_plain(value, self._parse)
            if contents is None:
                contents = Search(self._parse, Passwords(budget=Budget(0))).run(value)
            if contents is not NOTHING:
                self._values.put(digest, contents)
        return contents

    def unlock(
        self, value: bytes, given: Sequence[str], budget: Budget
    ) -> tuple[Contents, list[str]]:
        """The contents, and those of the passwords that opened anything.

        What is remembered is charged again, so that no verdict depends on an earlier scan.
        """
        name = hmac.digest(_HMAC_KEY, repr(list(given)).encode() + value, "sha256")
        allowed = budget.left
        cut_short = name + allowed.to_bytes(8)
        known = _UNLOCKED.get(cut_short) or _UNLOCKED.get(name)
        if not (known and budget.affords(known[2])):
            passwords = Passwords(given, budget)
            contents = Search(self._parse, passwords).run(value)
            used = tuple(given.index(each) for each in passwords.used if each in given)
            known = contents, used, allowed - budget.left
            _UNLOCKED.put(cut_short if passwords.ran_out else name, known)
        return known[0], [given[each] for each in known[1]]


def read_value(value: bytes, passwords: Sequence[str] = ()) -> Contents:
    """Never raises: what cannot be read is described in `problems`."""
    return Search(parse_certificate, Passwords(passwords)).run(value)
