"""The public roots: Mozilla's list, as the certifi package ships it."""

import functools
from pathlib import Path

from certdash.pki.certificates import Certificate
from certdash.pki.reading import read_value


@functools.cache
def public_roots() -> tuple[Certificate, ...]:
    import certifi

    return read_value(Path(certifi.where()).read_bytes()).certificates


@functools.cache
def _public_keys() -> frozenset[str]:
    return frozenset(root.key_sha256 for root in public_roots())


def is_public_root(certificate: Certificate) -> bool:
    """By key, so that a cross-signed or reissued form of a root counts too."""
    return certificate.may_sign and certificate.key_sha256 in _public_keys()
