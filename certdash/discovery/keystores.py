"""Opens an object's keystores while it is parsed, with the passwords that lie beside them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from certdash.discovery import passwords
from certdash.discovery.budgets import work_for
from certdash.discovery.passwords import Likelihood, Password
from certdash.discovery.snapshot import PasswordSource, Ref
from certdash.pki.budget import Budget
from certdash.pki.keystores.passwords import JAVA_DEFAULT
from certdash.pki.reading import Contents, Reader

MOST_TRIED = 32  # passwords from the store's own object, and as many from elsewhere
DEFAULT = Password(PasswordSource(None, ""), Likelihood.DEFAULT, JAVA_DEFAULT)
# A store and its password have the same name without these words: user.p12 and user.password.
_ROLE_WORDS = re.compile(r"pass(word|wd|phrase)?|pwd?|p12|pfx|pkcs12|jks|jceks|txt|\W|_")


@dataclass
class Attempt:
    """One try at an object's keystores."""

    from_elsewhere: list[Password] = field(default_factory=list)
    budget: Budget = field(default_factory=Budget)


def open_keystores(
    ref: Ref,
    values: Mapping[str, bytes | None],
    found: dict[str, Contents],
    reader: Reader,
    attempt: Attempt | None,
) -> dict[str, tuple[PasswordSource, ...]]:
    """Puts what it opens into `found`, and returns where each store's passwords are."""
    stores = [key for key, each in found.items() if each.keystore and each.keystore.needs_password]
    if not stores:
        return {}
    meter = reader.meter()
    attempt = attempt or Attempt(budget=meter or Budget())
    beside = sorted([*passwords.in_values(ref, values), DEFAULT], key=lambda each: each.likelihood)
    by_stem: dict[str, list[Password]] = defaultdict(list)
    for each in beside:
        by_stem[_stem(each.source.key)].append(each)
    likeliest, sources = [*distinct(beside).values(), DEFAULT], {}
    for key in sorted(stores):
        own = by_stem[_stem(key)][:MOST_TRIED]
        tried = distinct([*attempt.from_elsewhere, *own, *likeliest], None)
        before = attempt.budget.left
        opened, used = reader.unlock(values[key] or b"", list(tried), attempt.budget)
        # Encrypted entries show only now. Too many leave it locked.
        if attempt.budget.affords(work_for(opened) - work_for(found[key])):
            found[key] = opened
        else:
            found[key], used = replace(found[key], locked=True), []
        if meter:
            meter.note(hash((values[key], *tried)), before - meter.left)
        sources[key] = tuple(dict.fromkeys(tried[each].source for each in used))
    return sources


def distinct(candidates: list[Password], most: int | None = MOST_TRIED) -> dict[str, Password]:
    first: dict[str, Password] = {}
    for each in candidates:
        if len(first) != most:
            first.setdefault(each.text, each)
    return first


def _stem(key: str) -> str:
    return _ROLE_WORDS.sub("", key.lower())
