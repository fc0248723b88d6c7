"""Parses typed lists of mail addresses. Every result is safe in a header and an envelope."""

import re

from certdash.errors import CertdashError

MOST_ADDRESSES = 100
LONGEST_LIST = 32_000
LONGEST_ADDRESS = 254
LOCAL_PART = re.compile(r"[\w#$&'*+/=^{}~-]+(\.[\w#$&'*+/=^{}~-]+)*", re.ASCII)
DOMAIN = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)*")


def parse_addresses(text: str) -> list[str]:
    """Bare addresses, in order and once each. Raises on the first entry that is not one."""
    usable, unusable = sift_addresses(text)
    if unusable:
        raise CertdashError(f"{unusable[0][:80]!r} is not a mail address.")
    if len(usable) > MOST_ADDRESSES:
        raise CertdashError(f"There are more than {MOST_ADDRESSES} addresses; use a mailing list.")
    return usable


def sift_addresses(text: str) -> tuple[list[str], list[str]]:
    """The addresses in `text`, and the entries that are not addresses."""
    if len(text) > LONGEST_LIST:
        return [], [text]
    usable: dict[str, str] = {}
    unusable = []
    for entry in entries(text):
        if address := normalised(entry):
            usable.setdefault(address.lower(), address)
        else:
            unusable.append(entry)
    return list(usable.values()), unusable


def entries(text: str) -> list[str]:
    found = []
    without_names = re.sub(r'"[^"]*"\s*<', "<", text)
    for part in re.split(r"[,;\r\n]", without_names):
        for word in part.replace("<", " <").split():
            # Beside an address in angle brackets, words with no @ are its display name.
            if "<" not in part or "@" in word or word.startswith("<"):
                found.append(word.strip("<>\"'[]").removeprefix("mailto:"))
    return [entry for entry in found if entry]


def normalised(entry: str) -> str | None:
    local, _, domain = entry.rpartition("@")
    if len(entry) > LONGEST_ADDRESS or not LOCAL_PART.fullmatch(local):
        return None
    try:
        domain = domain.encode("idna").decode().lower()
    except UnicodeError:
        return None
    return f"{local}@{domain}" if DOMAIN.fullmatch(domain) else None
