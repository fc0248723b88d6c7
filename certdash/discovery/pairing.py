"""Which value of an object is the private key of which certificate, and whether it fits."""

import re
from collections.abc import Mapping
from functools import lru_cache

from certdash.discovery.snapshot import KeyState
from certdash.pki.certificates import Certificate
from certdash.pki.chains import find_leaf
from certdash.pki.reading import Contents

# A certificate and its key have the same name without these words: server.pem and server-key.pem.
ROLE_WORDS = re.compile(
    r"certificate|cert|crt|cer|fullchain|chain|public|priv(ate)?|key|pem|der|\W|_"
)
# Someone else's certificate, which an unnamed key beside it need not fit: idp.crt and private-key.
PEER_WORDS = re.compile(r"(?<![a-z])(ca|root|trust|idp|saml|sso|peer|remote|upstream|pinned)")
# One's own certificate, which an unnamed key beside it should fit: server.crt and private.key.
OWN_WORDS = re.compile(r"tls|ssl|https|server|client|leaf|domain|site|wildcard|star|bundle")

Pairing = tuple[KeyState, str]
UNPAIRED: Pairing = ("none", "")


class Keyring:
    """The values of one object, indexed so that matching hundreds of keys takes linear time."""

    def __init__(self, values: Mapping[str, Contents]) -> None:
        self.values = values
        keys = {name: v for name, v in values.items() if not v.certificates and v.has_key}
        self.by_fingerprint = {each: name for name, key in keys.items() for each in key.keys}
        self.by_stem = {stem(name): name for name in keys}
        self.fitted: dict[str, str] = {}  # certificates -> the key that fits them
        for name, value in values.items() if keys else ():
            if value.certificates and (key := self._fitting_key(name)):
                self.fitted[name] = key
        self.used = set(self.fitted.values())
        self.claimed = {key for name, key in self.fitted.items() if stem(name) == stem(key)}

    def _fitting_key(self, name: str) -> str | None:
        own, same_stem = self.values[name], self.by_stem.get(stem(name))
        if same_stem and fits(own, self.values[same_stem]):
            return same_stem
        stored, known = own.certificates, self.by_fingerprint
        if (key := known.get(stored[0].key_sha256)) or len(stored) == 1:
            return key
        return known.get(find_leaf(stored).key_sha256)

    def pairing(self, name: str) -> Pairing:
        """For the certificates under `name`: their private key's state, and the key that has it."""
        own = self.values[name]
        if not own.certificates:
            return UNPAIRED
        standard = self.values.get("tls.key") if name == "tls.crt" else None
        if standard is not None and (standard.has_key or not own.has_key):
            # A TLS Secret that only carries a CA has to have a tls.key all the same.
            if not standard.has_key and all(each.is_ca for each in own.certificates):
                return UNPAIRED
            return key_state(own, standard), "tls.key"
        if own.has_key:
            return embedded_key_state(own), name
        if key := self._wrong_namesake(name):
            return "mismatch", key
        if key := self.fitted.get(name):
            # A self-signed certificate's copy in ca.crt is there to be trusted, not served.
            is_copy = key in self.claimed and stem(name) != stem(key)
            return UNPAIRED if is_copy else ("matches", key)
        plain = self.by_stem.get("")  # such as private.key
        if plain and not is_named_as_own(name, own.certificates[0], plain):
            plain = None
        key = self.by_stem.get(stem(name), plain)
        if key and key not in self.used:
            return key_state(own, self.values[key]), key
        return UNPAIRED

    def _wrong_namesake(self, name: str) -> str | None:
        """A program loads a.crt with a.key, whichever other key or certificate would fit."""
        own, key = self.values[name], self.by_stem.get(stem(name))
        if not key or not stem(name) or key in self.claimed or own.certificates[0].is_ca:
            return None
        return key if self.values[key].keys else None

    def several_pairs(self, name: str, private_key: str) -> tuple[tuple[str, bool], ...]:
        """Where a value holds several pairs: each certificate, and whether its key is here."""
        stored, keys = self.values[name], self.values.get(private_key)
        if stored.keystore and len(stored.keystore.key_entries) > 1:
            return tuple((each, True) for each in sorted(stored.keystore.key_entries))
        if (
            len(stored.certificates) < 2
            or keys is None
            or (len(keys.keys) < 2 and keys is not stored)
        ):
            return ()
        prints = set(keys.keys)
        # A certificate that was renewed with its key is still one pair.
        by_age = sorted(stored.certificates, key=lambda each: each.not_after)
        fitted = {(c.key_sha256, c.subject, c.names): c for c in by_age if c.key_sha256 in prints}
        pairs = {each.sha256: True for each in fitted.values()}
        # A document may have other keys, such as an ACME account's. A PEM file has no use for one.
        if pairs and stored.format == "pem" and prints - {key for key, _, _ in fitted}:
            pairs |= {c.sha256: False for c in by_age if not c.is_ca and c.key_sha256 not in prints}
        return tuple(sorted(pairs.items())) if len(pairs) > 1 else ()


@lru_cache(maxsize=1024)
def stem(name: str) -> str:
    return ROLE_WORDS.sub("", name.lower())


def is_named_as_own(name: str, certificate: Certificate, key: str) -> bool:
    """As the key's pair, by its role or after its host. Else, as github.crt, it may be a peer's."""
    if certificate.is_ca or PEER_WORDS.search(name.lower()):
        return False
    if name.endswith(".crt") and key.endswith(".key"):
        return True
    return bool(OWN_WORDS.search(name.lower())) or stem(name) in map(stem, certificate.names[:8])


def fits(stored: Contents, key: Contents) -> bool:
    certificates = stored.certificates
    return certificates[0].key_sha256 in key.keys or find_leaf(certificates).key_sha256 in key.keys


def key_state(stored: Contents, key: Contents) -> KeyState:
    if key.keys:
        return "matches" if fits(stored, key) else "mismatch"
    return "encrypted" if key.encrypted_key else "unreadable"


def embedded_key_state(stored: Contents) -> KeyState:
    """A document may hold several keys, and some may match none of its certificates."""
    if any(certificate.key_sha256 in stored.keys for certificate in stored.certificates):
        return "matches"
    if stored.format.endswith("kubeconfig"):
        # With one user there is no doubt which certificate the key is for.
        leaves = [each for each in stored.certificates if not each.is_ca]
        is_one_user = len(leaves) == len(stored.keys) == 1 and "clientAuth" in leaves[0].usages
        return "mismatch" if is_one_user else "none"
    return key_state(stored, stored) if stored.format.endswith("pem") else "none"
