"""What the rules take besides a snapshot, and what they give back."""

import datetime as dt
from typing import Literal

from msgspec import Struct

from certdash.discovery.snapshot import Ref
from certdash.rules.roles import Role

Severity = Literal["info", "warning", "critical"]


class Policy(Struct, frozen=True):
    name: str = ""
    warning_days: int | None = None  # None for the default in thresholds.py
    max_lifetime_days: int | None = None
    min_rsa_bits: int | None = None
    min_ec_bits: int | None = None
    allowed_issuers: tuple[str, ...] = ()
    remediates: bool = False


class Finding(Struct, frozen=True):
    """At most one for each code, object, key and `about`."""

    code: str
    severity: Severity
    message: str
    ref: Ref
    key: str = ""
    about: str = ""  # tells findings on one key apart: a fingerprint, a consumer, a kind
    sha256: str = ""  # the certificate at fault
    deadline: dt.datetime | None = None  # when it breaks, for the expiry codes and stale-pods
    may_be_ignored: bool = True  # by certdash.io/ignore


class ExpiryStatus(Struct, frozen=True):
    """When one location expires, and whether that matters."""

    primary: str = ""  # its leaf, or in a bundle the first CA to expire that matters
    expires_at: dt.datetime | None = None  # the earliest expiry on the primary's best path
    limited_by: str = ""  # the certificate that sets `expires_at`
    public_roots: bool = False  # a stock bundle that nothing here chains to
    quiet: bool = False  # its expiry breaks nothing
    renews: bool = False  # what sets `expires_at` will be renewed automatically, and is not overdue
    ignored: bool = False  # by an annotation or a policy; it is then quiet too
    issuance_fails: bool = False  # its owner is meant to renew it, and does not


class Expiry(Struct, frozen=True, omit_defaults=True):
    """Of one certificate that matters in a location, or of one revocation list."""

    sha256: str  # "" for a revocation list
    expires_at: dt.datetime
    limited_by: str
    renews: bool
    fails_at: dt.datetime | None = None
    fails_with: str = ""
    severity: Severity | None = None  # of its worst finding


class Outlook(Struct, frozen=True, omit_defaults=True):
    """What a location is for, and what becomes of it if nobody acts. It is stored as JSON."""

    role: Role = "unknown"
    fails_at: dt.datetime | None = None  # the first expiry that no automatic renewal prevents
    fails_with: str = ""  # the certificate that expires then; "" for a revocation list
    fault: str = ""  # the code of a finding by which it is broken already, whatever the date
    needs: tuple[str, ...] = ()  # besides its primary certificate: CAs above, and other entries
    renewers: tuple[tuple[str, str], ...] = ()  # the CAs that are renewed, each with its manager
    further: tuple[Expiry, ...] = ()  # those that its ExpiryStatus does not show, soonest first


class Assessment(Struct, frozen=True):
    findings: tuple[Finding, ...]
    statuses: dict[tuple[Ref, str], ExpiryStatus]
    issuers: dict[str, str]  # certificate -> the `chains.ca_id` of its issuer
    outlooks: dict[tuple[Ref, str], Outlook]
