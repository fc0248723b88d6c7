"""Mail settings, which certdash.settings imports. An invalid one stops certdash from starting."""

import os
import re
from urllib.parse import urlsplit

from certdash.alerts.addresses import parse_addresses
from certdash.alerts.delivery.smtp import parse_mail_url
from certdash.errors import CertdashError

DIGEST_TIME = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]* +([01]?\d|2[0-3]):([0-5]\d)")


def read(name: str) -> str:
    return os.environ.get(name, "").strip()


def addresses_in(name: str) -> list[str]:
    try:
        return parse_addresses(read(name))
    except CertdashError as error:
        raise CertdashError(f"{name}: {error}") from None


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


CERTDASH_EMAIL_URL = read("CERTDASH_EMAIL_URL")
CERTDASH_EMAIL_FROM = read("CERTDASH_EMAIL_FROM") or "certdash@localhost"
CERTDASH_ALERT_TO = addresses_in("CERTDASH_ALERT_TO")
CERTDASH_DIGEST = read("CERTDASH_DIGEST").lower() or "mon 08:00"
CERTDASH_HEARTBEAT_URL = read("CERTDASH_HEARTBEAT_URL")

if CERTDASH_EMAIL_URL:
    parse_mail_url(CERTDASH_EMAIL_URL)
if read("CERTDASH_EMAIL_FROM") and len(addresses_in("CERTDASH_EMAIL_FROM")) != 1:
    raise CertdashError("CERTDASH_EMAIL_FROM must be one address, with or without a name.")
if CERTDASH_DIGEST != "off" and not DIGEST_TIME.fullmatch(CERTDASH_DIGEST):
    raise CertdashError('CERTDASH_DIGEST must be a day and a UTC time, as in "mon 08:00", or off.')
if CERTDASH_HEARTBEAT_URL and not is_web_address(CERTDASH_HEARTBEAT_URL):
    raise CertdashError("CERTDASH_HEARTBEAT_URL must be an http:// or https:// address.")
