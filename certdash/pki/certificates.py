"""What certdash knows of one X.509 certificate."""

import datetime as dt
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Certificate:
    """Equal and hashed by fingerprint alone."""

    sha256: str
    der: bytes = field(compare=False, repr=False)
    label: str = field(compare=False)  # never empty, whatever the subject lacks
    subject: str = field(compare=False)
    issuer: str = field(compare=False)
    names: tuple[str, ...] = field(compare=False)
    serial: str = field(compare=False)  # lowercase hex
    not_before: dt.datetime = field(compare=False)
    not_after: dt.datetime = field(compare=False)
    is_ca: bool = field(compare=False)
    key_type: str = field(compare=False)  # RSA, EC, Ed25519, ...
    key_bits: int = field(compare=False)
    key_sha256: str = field(compare=False)  # of the SubjectPublicKeyInfo
    signature_hash: str = field(compare=False)  # sha256, sha1, ...; "" where the key type fixes it
    usages: tuple[str, ...] = field(compare=False)  # extended key usages: serverAuth, ...
