"""What one object and one namespace may cost. Work is counted, not timed, so that the same
content always gets the same verdict."""

import threading
from collections.abc import Hashable

# A unit of work is one round of key derivation. A million take about half a second.
# Tools ask for 2,048 to 600,000 rounds for each of a keystore's three parts.
OBJECT_WORK = 4_000_000
NAMESPACE_WORK = 20_000_000  # for each kind; the object that passes it is the last to be read
SIGNATURE_WORK = 200  # one check with a common key
ENTRY_WORK = 800  # to parse, evaluate and store a certificate, a key or a value
NAME_WORK = 20
BYTES_FOR_ONE = 16
COPIES_FOR_ONE = 20
FETCH_WORK = 5_000  # a request for an object that may have a password
# An object within these, and with no keystore, is always read.
FREE_BYTES, FREE_ENTRIES, KEYS_FOR_AN_ENTRY = 32 * 1024, 12, 8
# So is any other that costs no more. Strimzi keeps a keystore for each of thousands of users.
FREE_WORK = FREE_ENTRIES * (ENTRY_WORK + SIGNATURE_WORK)
NAMESPACE_OBJECTS = 20_000  # with certificates
# Checks beyond the likeliest few, where many CAs have the name of a certificate's issuer.
CERTIFICATE_TRIES, NAMESPACE_TRIES = 100, 5_000
# What is stored in one hour: the changes of one value, and the certificates that changes add.
HOURLY_CHANGES, OBJECT_HOURLY, NAMESPACE_HOURLY = 60, 10_000, 100_000
FREE_CHANGES = 5  # even once the namespace has none left
LARGEST_IN_HISTORY = 200  # of a bundle with more certificates, history keeps only the first

Account = tuple[str, str]  # a kind and a namespace


class Postponed(Exception):
    """The object is costly, and this reader is for those that are quick."""


class OverBudget(Exception):
    pass


class Budget:
    def __init__(self, work: int | None = None) -> None:
        self.left = OBJECT_WORK if work is None else work

    def spend(self, work: int) -> None:
        """Called before the work is done. What it refuses costs nothing."""
        if not self.affords(work):
            raise OverBudget

    def affords(self, work: int) -> bool:
        """Spends it if so."""
        if work > self.left:
            return False
        self.left -= max(work, 0)
        return True


class Meter(Budget):
    """One object's budget, which notes what the work was for."""

    def __init__(self, is_admitted: bool = True) -> None:
        super().__init__(None if is_admitted else FREE_WORK)
        self.is_admitted = is_admitted  # else its namespace has nothing left
        self.parts: dict[Hashable, int] = {}

    def note(self, content: Hashable, work: int) -> None:
        """Work that was spent. Other objects with the same content repeat little of it."""
        self.parts[content] = self.parts.get(content, 0) + work


class _Total:
    def __init__(self) -> None:
        self.work, self.last = 0, ""
        self._seen: set[Hashable] = set()

    def add(self, name: str, meter: Meter) -> None:
        if sum(meter.parts.values()) > FREE_WORK:
            for content, work in meter.parts.items():
                self.work += work // COPIES_FOR_ONE if content in self._seen else work
            self._seen.update(meter.parts)
        self.last = name


class Ledger:
    """What the costly objects of each kind and namespace have spent.

    They are admitted in the order of their names, in which the API server lists them. So a watch,
    which meets them in any order, can reach the verdicts of a scan.
    """

    def __init__(self) -> None:
        self._meters: dict[Account, dict[str, Meter]] = {}
        self._totals: dict[Account, _Total] = {}  # while they have come in order
        self._reordered: set[Account] = set()
        self._lock = threading.Lock()

    def meter_for(self, account: Account, name: str) -> Meter:
        with self._lock:
            total = self._totals.get(account)
            if total is None or name <= total.last:
                total = _Total()
                for each in sorted(self._meters.get(account, {}).items()):
                    if each[0] < name:
                        total.add(*each)
            return Meter(total.work < NAMESPACE_WORK)

    def enter(self, account: Account, name: str, meter: Meter) -> None:
        with self._lock:
            if account not in self._meters:
                self._meters[account], self._totals[account] = {}, _Total()
            self._meters[account][name] = meter
            if (total := self._totals.get(account)) and name > total.last:
                total.add(name, meter)
            else:
                self._note_disorder(account)

    def forget(self, account: Account, name: str) -> None:
        with self._lock:
            if self._meters.get(account, {}).pop(name, None):
                self._note_disorder(account)

    def _note_disorder(self, account: Account) -> None:
        self._totals.pop(account, None)
        self._reordered.add(account)

    def clear(self, kind: str, namespace: str) -> None:
        """Before they are listed again, in one namespace or with "" in all."""
        with self._lock:
            for account in [a for a in self._meters if a[0] == kind and namespace in ("", a[1])]:
                del self._meters[account]
                self._totals.pop(account, None)

    def misjudged(self) -> list[tuple[Account, str]]:
        """For each account that has changed: the first object that must be read again."""
        found = []
        with self._lock:
            while self._reordered:
                account, total = self._reordered.pop(), _Total()
                for name, meter in sorted(self._meters.get(account, {}).items()):
                    if meter.is_admitted != (total.work < NAMESPACE_WORK):
                        found.append((account, name))
                        break
                    total.add(name, meter)
        return found
