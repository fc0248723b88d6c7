"""Matches host names as TLS clients do, and checks those that people type."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from certdash.errors import UsageError


def covers(pattern: str, host: str) -> bool:
    """Whether a certificate's name serves `host`. A wildcard stands for exactly one label."""
    if pattern == host:
        return bool(host)
    pattern, host = canonical(pattern), canonical(host)
    if pattern == host:
        return bool(host)
    label, _, parent = host.partition(".")
    return bool(label and parent) and pattern == f"*.{parent}" and not _address(host)


def covered(patterns: Iterable[str], host: str) -> bool:
    return any(covers(pattern, host) for pattern in patterns)


class NameSet:
    """A certificate's names, for checking many hosts against them in linear time."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._given = set(patterns)

    @cached_property
    def _canonical(self) -> set[str]:
        return set(map(canonical, self._given))

    @cached_property
    def _domains(self) -> set[str]:
        tails = (name.lower()[-255:] for name in self._given)  # no domain is longer
        return {tail[at:] for tail in tails for at, char in enumerate(tail) if char == "."}

    def serves(self, host: str) -> bool:
        if host in self._given:
            return True
        own = canonical(host)
        likely = self._canonical.intersection((own, f"*.{own.partition('.')[2]}"))
        # A route for *.example.com may be meant for just the names that the certificate has.
        return covered(likely, host) or (host.startswith("*.") and host[1:] in self._domains)


def is_host(name: str) -> bool:
    """As against an address, a URI or a mailbox, which a certificate may name too."""
    return not any(char in name for char in ":@/") and not _address(name)


def refuse_urls(names: Iterable[str]) -> None:
    """A pasted URL would become a URI name, which no client compares with its host."""
    for name in names:
        scheme, separator, rest = name.strip().partition("://")
        if separator and scheme != "spiffe":
            host = re.sub(r":\d+$", "", re.split(r"[/?#]", rest)[0].rpartition("@")[2])
            raise UsageError(
                f"A server name cannot begin with {scheme[:20] + separator!r}. "
                f"Give the host alone: {host[:253]!r}."
            )


def canonical(name: str) -> str:
    """One spelling for each host or address. A URI is left as it is."""
    if "/" in name:
        return name
    name = name.lower().removesuffix(".")
    if not name.isascii():
        with contextlib.suppress(UnicodeError):
            return name.encode("idna").decode()
    return (_address(name) or name) if ":" in name else name


def _address(name: str) -> str:
    if name[-1:].isalpha() and ":" not in name:  # most names, for which failing to parse is slow
        return ""
    try:
        return str(ipaddress.ip_address(name.strip("[]")))
    except ValueError:
        return ""
