"""Opens the keystores whose password is in another object.

No record holds a keystore or a password, so both are fetched again once the records say where
to look. That leaves nothing to do for the objects of a cluster that has no such keystore.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from dataclasses import replace as changed
from itertools import groupby

import msgspec
from msgspec.structs import replace

from certdash.discovery import passwords, values
from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.decoding import MALFORMED
from certdash.discovery.keystores import Attempt, distinct
from certdash.discovery.objects import Json
from certdash.discovery.passwords import Likelihood, Password
from certdash.discovery.records import CertificateObject, Use
from certdash.discovery.snapshot import Gap, Location, Ref
from certdash.errors import CertdashError
from certdash.pki import budget
from certdash.pki.reading import Reader

MOST_FETCHED = 32  # objects, for one object's keystores
THREADS = 6
PARSERS = {"Secret": values.parse_secret, "ConfigMap": values.parse_config_map}

# Gives None for an object that is absent or was not listed, and raises CertdashError on failure.
Fetch = Callable[[Ref], Json | None]
Lead = tuple[Ref, str]  # an object that may give a password, and its key if that is known


@dataclass
class _Search:
    """For the passwords of one object's keystores."""

    ref: Ref
    leads: list[Lead]
    closed: set[str]  # the keys of the stores that need a password
    looked_at: set[Ref] = field(default_factory=set)
    opened: dict[str, Location] = field(default_factory=dict)
    gap: Gap | None = None
    over_budget: bool = False
    is_current: bool = True
    work: int | None = None  # None until it has run

    @property
    def is_done(self) -> bool:
        return all(key in self.opened and not _is_closed(self.opened[key]) for key in self.closed)


class Unlocker:
    def __init__(self, fetch: Fetch, reader: Reader) -> None:
        self.fetch, self.reader = fetch, reader.sibling()
        # How long `unlock` waits. A watch sets it, and gets a slow namespace in a later call.
        self.patience: float | None = None
        self._slow: dict[str, tuple[NamespaceIndex, Future[None]]] = {}
        self._noticed: set[Ref] = set()  # while any namespace is slow
        self._searches: dict[str, dict[Ref, _Search]] = {}  # by namespace
        self._readers: dict[Ref, set[Ref]] = defaultdict(set)  # whose searches looked at it

    @property
    def is_watching(self) -> bool:
        return bool(self._readers or self._slow)

    @property
    def busy(self) -> set[str]:
        """The namespaces that `unlock` must not be given yet."""
        return set(self._slow)

    @property
    def has_results(self) -> bool:
        return any(future.done() for _, future in self._slow.values())

    def unfinished(self) -> set[str]:
        """The namespaces in which a request failed, or the budget ran out."""
        by_namespace = self._searches.items()
        return {name for name, each in by_namespace if not all(s.is_current for s in each.values())}

    def notice(self, ref: Ref) -> set[str]:
        """Called when an object may have changed. Returns the namespaces to look at again."""
        stale = set()
        if ref.namespace in self._slow or (self._slow and not ref.namespace):
            self._noticed.add(ref)
        for store in self._readers.pop(ref, ()):
            if search := self._searches.get(store.namespace, {}).get(store):
                search.is_current = False
                stale.add(store.namespace)
        return stale

    def unlock(self, indexes: dict[str, NamespaceIndex | None]) -> set[str]:
        """Puts what can be opened into these new indexes. None is for an emptied namespace.

        Takes out those that are slow, and adds those that were and have finished. Returns the
        namespaces to look at again.
        """
        pool, started = ThreadPoolExecutor(THREADS), []
        for namespace, index in list(indexes.items()):
            if not index:
                self._searches.pop(namespace, None)
            elif searches := self._plan(index):
                started.append(pool.submit(self._run, searches))
                self._slow[namespace] = index, started[-1]
                del indexes[namespace]
        pool.shutdown(wait=False)
        wait(started, self.patience)
        for namespace, (index, future) in list(self._slow.items()):
            if future.done():
                del self._slow[namespace]
                future.result()
                indexes[namespace] = index
        for index in filter(None, indexes.values()):
            for ref, search in self._searches.get(index.namespace, {}).items():
                for each in search.looked_at:
                    self._readers[each].add(ref)
                index.objects[ref] = _with_opened(index.objects[ref], search)
                index.gaps += filter(None, [search.gap])
        noticed, self._noticed = self._noticed, set()
        return {namespace for ref in noticed for namespace in self.notice(ref)}

    def _plan(self, index: NamespaceIndex) -> list[_Search]:
        """The searches that have to be made, or made again."""
        earlier = self._searches.pop(index.namespace, {})
        uses: dict[Ref, list[Use]] = defaultdict(list)
        searches = {}
        for ref, obj in index.objects.items():
            closed = [loc for loc in obj.locations if loc.keystore and _is_closed(loc)]
            if not closed or ref.kind not in PARSERS:
                continue
            for use in () if uses else index.local_uses:
                uses[use.dep.target].append(use)
            leads, old = _leads(closed, index, uses[ref]), earlier.get(ref)
            if old and old.is_current and (old.is_done or old.leads == leads):
                searches[ref] = old
            elif leads:
                searches[ref] = _Search(ref, leads, {loc.key for loc in closed})
        if searches:
            self._searches[index.namespace] = searches
        is_due = any(search.work is None for search in searches.values())
        return [searches[ref] for ref in sorted(searches)] if is_due else []

    def _run(self, searches: list[_Search]) -> None:
        fetched: dict[Ref, Json | None] = {}
        spent = 0
        for search in searches:
            attempt = Attempt()
            try:
                if search.work is None and spent >= budget.NAMESPACE_WORK:
                    search.over_budget, search.is_current = True, False
                elif search.work is None:
                    self._search(search, attempt, fetched)
            except CertdashError as error:
                ref = search.ref
                reason = f"The password of a keystore in {ref} could not be read. {error}"
                search.gap = Gap(ref.kind, ref.namespace, reason, ref.name)
                search.is_current = False
            if search.work is None:
                derived = budget.OBJECT_WORK - attempt.budget.left
                search.work = derived + len(search.looked_at) * budget.FETCH_WORK
            spent += search.work

    def _search(self, search: _Search, attempt: Attempt, fetched: dict[Ref, Json | None]) -> None:
        def get(ref: Ref) -> Json:
            if len(search.looked_at) >= MOST_FETCHED and ref not in search.looked_at:
                return {}
            search.looked_at.add(ref)
            if ref not in fetched:
                fetched[ref] = self.fetch(ref)
            return fetched[ref] or {}

        ref = search.ref
        search.looked_at.add(ref)
        for batch in (each for lead in search.leads for each in _batches(lead, get)):
            batch.sort(key=lambda each: each.likelihood)
            known = {each.text for each in attempt.from_elsewhere}
            new = distinct([each for each in batch if each.text not in known])
            if not new or not (item := _data_object(get(ref))):
                continue
            # A JKS file's keys may have other passwords than the store, in other objects.
            useful = {each for loc in search.opened.values() for each in loc.passwords}
            kept = [each for each in attempt.from_elsewhere if each.source in useful]
            attempt.from_elsewhere = [*kept, *new.values()]
            for record in PARSERS[ref.kind](ref, item, self.reader, attempt):
                for loc in record.locations if isinstance(record, CertificateObject) else ():
                    if loc.key in search.closed and _is_better(loc, search.opened.get(loc.key)):
                        search.opened[loc.key] = loc
            if search.is_done:
                return


def passwords_in(ref: Ref, item: Json, key: str = "") -> list[Password]:
    """All that an object offers, or those under one key."""
    if ref.kind not in PARSERS:
        return [each for each in passwords.in_resource(ref, item) if key in ("", each.source.key)]
    stored = values.values_of(ref.kind, data) if (data := _data_object(item)) else {}
    return list(passwords.in_values(ref, {key: stored.get(key)} if key else stored))


def _data_object(item: Json) -> values.DataObject | None:
    try:
        decoded = msgspec.json.decode(msgspec.json.encode(item), type=values.DataObject)
    except MALFORMED:
        return None
    return decoded if item else None


def _is_closed(location: Location) -> bool:
    return bool(location.keystore and location.keystore.needs_password)


def _is_better(new: Location, old: Location | None) -> bool:
    return old is None or (_is_closed(old) and new.locked <= old.locked)


def _leads(closed: list[Location], index: NamespaceIndex, uses: list[Use]) -> list[Lead]:
    """The most explicit first. Only a Bundle is outside the store's own namespace."""
    ref, owner, declared = closed[0].ref, closed[0].owner, closed[0].declared
    named: list[Lead] = []
    if declared and declared.password_from:
        secret, key = declared.password_from
        named.append((Ref("Secret", ref.namespace, secret) if secret else ref, key))
    writers = index.writers.get(ref.name, []) if ref.kind == "Secret" else []
    makers = [each.ref for each in writers if each.ref.kind == "Certificate"]
    if owner and owner.source and owner.manager in ("cert-manager", "trust-manager"):
        makers.append(owner.source)
    mounts = [u for u in uses if u.dep.update_mode != "live" and any(map(u.dep.includes, closed))]
    users = sorted(use.workload or use.ref for use in mounts)
    users += [Ref(kind, ref.namespace, name) for kind, name in declared.used_by] if declared else []
    # A pod may have been given more than its template has.
    pods = sorted(Ref("Pod", ref.namespace, use.pods[0].name) for use in mounts if use.pods)
    return [*named, *((each, "") for each in dict.fromkeys([*makers, *users, *pods]))]


def _batches(lead: Lead, get: Callable[[Ref], Json]) -> Iterator[list[Password]]:
    """Lazily, so that no more objects are fetched than it takes."""
    ref, key = lead
    item = get(ref)
    if ref.kind in PARSERS:
        yield passwords_in(ref, item, key)
        return
    literals = passwords_in(ref, item)
    yield [each for each in literals if each.likelihood < Likelihood.ANY_TEXT]
    for likelihood, sources in groupby(passwords.references(ref, item), lambda each: each[0]):
        yield [
            changed(each, likelihood=min(each.likelihood, likelihood)) if named else each
            for _, source, named in sources
            for each in passwords_in(source, get(source), named)
        ]
    yield [each for each in literals if each.likelihood == Likelihood.ANY_TEXT]


def _with_opened(obj: CertificateObject, search: _Search) -> CertificateObject:
    def opened(listed: Location) -> Location:
        location = search.opened.get(listed.key, listed)
        if search.over_budget and location.keystore and _is_closed(location):
            location = replace(location, keystore=replace(location.keystore, obstacle="budget"))
        return replace(location, owner=listed.owner, declared=listed.declared)

    return replace(obj, locations=tuple(map(opened, obj.locations)))
