"""Which value of an object is the private key of which certificate, and whether it fits."""

import re
from collections.abc import Mapping
from functools import lru_cache

from certdash.discovery.snapshot import KeyState
from certdash.pki.chains import find_leaf
from certdash.pki.reading import Contents

# What is left of a name is the same for both halves of a pair: server.pem and server-key.pem.
ROLE_WORDS = re.compile(
    r"certificate|cert|crt|cer|fullchain|chain|public|priv(ate)?|key|pem|der|\W|_"
)

Pairing = tuple[KeyState, str]
UNPAIRED: Pairing = ("none", "")


def find_key(name: str, values: Mapping[str, Contents]) -> Pairing:
    """For the certificates under `name`: their private key's state, and the key that has it."""
    own = values[name]
    if not own.certificates:
        return UNPAIRED
    if name == "tls.crt" and "tls.key" in values and (values["tls.key"].has_key or not own.has_key):
        # A TLS Secret that only carries a CA has to have a tls.key all the same.
        if not values["tls.key"].has_key and all(c.is_ca for c in own.certificates):
            return UNPAIRED
        return key_state(own, values["tls.key"]), "tls.key"
    if own.has_key:
        return embedded_key_state(own), name
    keys = {
        other: value for other, value in values.items() if value.has_key and not value.certificates
    }
    for other, key in keys.items():
        # A self-signed certificate's copy in ca.crt is there to be trusted, not served.
        claimants = [
            n for n, value in values.items() if stem(n) == stem(other) and fits(value, key)
        ]
        if fits(own, key) and (name in claimants or not claimants):
            return "matches", other
    for other, key in keys.items():
        named_alike = stem(other) == stem(name) or (
            not stem(other) and not own.certificates[0].is_ca
        )
        if named_alike and not any(fits(value, key) for value in values.values()):
            return key_state(own, key), other
    return UNPAIRED


@lru_cache(maxsize=1024)
def stem(name: str) -> str:
    return ROLE_WORDS.sub("", name.lower())


def fits(stored: Contents, key: Contents) -> bool:
    certificates = stored.certificates
    return bool(certificates) and (
        certificates[0].key_sha256 in key.keys or find_leaf(certificates).key_sha256 in key.keys
    )


def key_state(stored: Contents, key: Contents) -> KeyState:
    if key.keys:
        return "matches" if fits(stored, key) else "mismatch"
    return "encrypted" if key.encrypted_key else "unreadable"


def embedded_key_state(stored: Contents) -> KeyState:
    """A document may hold several pairs, or keys that have nothing to do with its certificates."""
    if any(certificate.key_sha256 in stored.keys for certificate in stored.certificates):
        return "matches"
    return key_state(stored, stored) if stored.format.endswith("pem") else "none"
