"""Links a private key that is stored alone to its certificate in another object, by public key."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from certdash.discovery.pairing import PEER_WORDS, stem
from certdash.discovery.records import LoneKey, Use
from certdash.discovery.snapshot import KeyState, Location, Ref, UnpairedKey
from certdash.pki import chains
from certdash.pki.certificates import Certificate
from certdash.pki.reading import Contents

Uses = Mapping[Ref, list[Use]]
Link = tuple[LoneKey, KeyState]


def lone_keys(
    ref: Ref, found: Mapping[str, Contents], locations: Iterable[Location]
) -> list[LoneKey]:
    """With those that lie beside a certificate which they do not fit."""
    stored = [(key, each) for key, contents in found.items() for each in contents.keys]
    if not stored:
        return []
    paired: set[str] = set()
    fitting: set[tuple[str, str]] = set()
    for location in locations:
        paired.update((location.key, location.private_key))
        if location.private_key:
            fitting.update((location.private_key, c.key_sha256) for c in location.certificates)
    is_secret = ref.kind == "Secret"
    return [
        LoneKey(ref, key, each, is_secret and key not in paired and each == found[key].keys[0])
        for key, each in dict.fromkeys(stored)
        if (key, each) not in fitting
    ]


def unpaired(keys: list[LoneKey], links: Iterable[Link], uses: Uses) -> list[UnpairedKey]:
    linked = {key for key, state in links if state == "matches"}
    return [
        UnpairedKey(key.ref, key.key, key.fingerprint, (*sorted(users_of(key.ref, key.key, uses)),))
        for key in keys
        if key not in linked
    ]


def link_keys(
    keys: list[LoneKey], locations: list[Location], uses: Uses
) -> dict[tuple[Ref, str], Link]:
    """For one namespace: the key that belongs to each location, if it lies in another object."""
    by_public_key: dict[str, list[Location]] = defaultdict(list)
    by_stem: dict[str, list[Location]] = defaultdict(list)
    for location in locations:
        if location.certificates and not location.literal and is_chain(location.certificates):
            by_public_key[location.certificates[0].key_sha256].append(location)
            by_stem[stem(location.key)].append(location)
    links: dict[tuple[Ref, str], Link] = {}
    for key in sorted(
        (each for each in keys if each.may_link), key=lambda each: (each.ref, each.key)
    ):
        users = users_of(key.ref, key.key, uses)
        if fitting := by_public_key.get(key.fingerprint):
            links |= {
                each.identity: (key, "matches") for each in owners_of(key, fitting, users, uses)
            }
        elif users and (stem(key.key) or key.key in ("key.pem", "privkey.pem")):
            for each in by_stem[stem(key.key)]:
                if needs_a_key(each, key) and users & users_of(each.ref, each.key, uses):
                    links.setdefault(each.identity, (key, "mismatch"))
    return links


def is_chain(stored: tuple[Certificate, ...]) -> bool:
    """As against a bundle that merely begins with the key's certificate."""
    return len(stored) == 1 or not stored[0].is_ca or chains.issued_by(*stored[:2])


def uses_of(ref: Ref, key: str, uses: Uses) -> list[Use]:
    return [use for use in uses.get(ref, ()) if use.dep.keys is None or key in use.dep.keys]


def users_of(ref: Ref, key: str, uses: Uses) -> set[Ref]:
    return {use.workload or use.ref for use in uses_of(ref, key, uses)}


def owners_of(key: LoneKey, fitting: list[Location], users: set[Ref], uses: Uses) -> list[Location]:
    """Other copies of the certificate are there to be trusted."""
    keyless = [each for each in fitting if each.key_state == "none" and each.ref != key.ref]
    together = [each for each in keyless if users & users_of(each.ref, each.key, uses)]
    if not together and len(keyless) < len(fitting):
        return []  # a spare copy of a key that is also stored with its certificate

    def likeness(location: Location) -> tuple[bool, int, bool, bool]:
        shared_name = len(set(key.ref.name.split("-")) & set(location.ref.name.split("-")))
        is_sibling = location.ref.name.startswith(key.ref.name)
        return (
            is_sibling,
            shared_name,
            stem(location.key) == stem(key.key),
            location.format == "pem",
        )

    if same_stem := [
        each
        for each in together
        if stem(each.key) == stem(key.key) and not each.certificates[0].is_ca
    ]:
        return same_stem
    return [max(together or keyless, key=likeness)]


def needs_a_key(location: Location, key: LoneKey) -> bool:
    """As against someone else's certificate, which is there to be trusted."""
    if location.key_state != "none":
        return False
    name = location.ref.name
    if name != key.ref.name and stem(name) == stem(key.ref.name) != "":
        return True  # as in consul-ca-cert and consul-ca-key
    is_peers = PEER_WORDS.search(f"{location.key.lower()} {name}")
    return not (location.certificates[0].is_ca or is_peers)
