"""Reads an object's values within its budget and its namespace's."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from certdash.discovery.snapshot import Excess, Location, Ref
from certdash.pki import budget, chains
from certdash.pki.budget import Meter, OverBudget
from certdash.pki.certificates import Certificate
from certdash.pki.reading import NOTHING, Contents, Reader
from certdash.pki.signatures import check_work

Values = Mapping[str, bytes | None]


class Refused(OverBudget):
    def __init__(self, meter: Meter) -> None:
        self.excess: Excess = "object" if meter.is_admitted else "namespace"


def read_values(values: Values, reader: Reader) -> dict[str, Contents]:
    """Raises Refused. An ordinary object costs no more than these few comparisons."""
    found, size, entries = {}, 0, len(values) // budget.KEYS_FOR_AN_ENTRY
    for key, value in values.items():
        if value and (size := size + len(value)) > budget.FREE_BYTES:
            return _read_metered(values, reader)
        found[key] = contents = reader.read(value) if value else NOTHING
        if contents is not NOTHING:
            entries += len(contents.certificates) + len(contents.keys) or 1
    return found if entries <= budget.FREE_ENTRIES else _read_metered(values, reader)


def _read_metered(values: Values, reader: Reader) -> dict[str, Contents]:
    found: dict[str, Contents] = {}
    meter = reader.meter()

    def charge(content: object, work: int) -> None:
        if meter and not meter.affords(work):
            meter.note(content, meter.left)
            raise Refused(meter)
        if meter:
            meter.note(content, work)

    for key, value in sorted(values.items()):
        value = value or b""
        charge(hash(value), len(value) // budget.BYTES_FOR_ONE + value.count(b"-----") * 4)
        found[key] = contents = reader.read(value) if value else NOTHING
        if contents or key.endswith(".crt"):
            charge(None if not contents else hash(value), budget.ENTRY_WORK + work_for(contents))
    return found


def work_for(contents: Contents) -> int:
    """To check, evaluate and store what a value holds."""
    entries = len(contents.keys) + len(contents.revocation_lists)
    return entries * budget.ENTRY_WORK + _work_for(contents.certificates)


@lru_cache(maxsize=64)  # a bundle is copied to many namespaces
def _work_for(certificates: tuple[Certificate, ...]) -> int:
    keys: dict[str, dict[str, int]] = defaultdict(dict)
    for each in certificates:
        keys[chains.name_key(each.subject)][each.key_sha256] = check_work(each)
    # A chain is built in a few passes, in each of which a certificate may be tried once.
    checks = {name: sum(sorted(some.values())[-chains.MAX_PATH :]) for name, some in keys.items()}
    return sum(
        budget.ENTRY_WORK
        + len(each.names) * budget.NAME_WORK
        + checks.get(chains.name_key(each.issuer), budget.SIGNATURE_WORK)
        for each in certificates
    )


def unread_object(ref: Ref, values: Values, refused: Refused) -> list[Location]:
    """One location stands for all that the object may hold."""
    key = max(values, key=lambda key: (key == "tls.crt", len(values[key] or b""), key))
    return [Location(ref, key, format="", locked=True, over_budget=refused.excess)]
