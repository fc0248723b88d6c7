"""Reads environment variables, so that a wrong one is one sentence that names it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from certdash.errors import CertdashError

USUAL_PORTS = {"http": 80, "https": 443}


def whole_number(name: str, default: int, least: int = 1) -> int:
    given = os.environ.get(name, "").strip() or str(default)
    if not given.isdecimal() or not least <= int(given) < 10**6:
        raise CertdashError(f"{name} is {given!r}; give a whole number from {least} to 999999.")
    return int(given)


def days_or_off(name: str, least: int) -> int | None:
    """0 for off, and None if it is not set."""
    given = os.environ.get(name, "").strip()
    if given in ("", "off"):
        return 0 if given else None
    if not given.isdecimal() or not least <= int(given) <= 36_500:
        raise CertdashError(f"{name} is {given!r}; give off, or from {least} to 36500 days.")
    return int(given)


def is_on(name: str) -> bool:
    given = os.environ.get(name, "").strip() or "on"
    if given not in ("on", "off"):
        raise CertdashError(f"{name} is {given!r}; give on or off.")
    return given == "on"


def public_address(name: str, default: str) -> str:
    given = (os.environ.get(name, "").strip() or default).rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(given)
        extras = parts.path or parts.query or parts.fragment or parts.username
        if parts.scheme in USUAL_PORTS and parts.hostname and not extras:
            # As a browser spells its Origin header.
            usual = f":{parts.port}" if parts.port == USUAL_PORTS[parts.scheme] else ""
            return f"{parts.scheme}://{parts.netloc.lower().removesuffix(usual)}"
    raise CertdashError(
        f"{name} is {given!r}; give a scheme and host with no path, "
        "such as https://certs.example.com."
    )


def address(name: str, *schemes: str) -> str:
    """Never quoted in the error: it may hold a password."""
    given = os.environ.get(name, "").strip()
    if given and not given.startswith(schemes):
        raise CertdashError(f"{name} must start with {' or '.join(schemes)}.")
    return given


@contextmanager
def parsing_address(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise CertdashError(
            f"{name} has no valid host and port; in a password, write / # ? as %2F %23 %3F."
        ) from None
