"""Which namespaces must be evaluated together, for the result to be that of the whole cluster.

A namespace needs one holder of each fact that it reads. A fact that appears, disappears or changes
its value concerns all who read its topic. So a renewal seldom concerns any other namespace, and a
change to a CA concerns all that rely on it.
"""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from certdash.rules.facts import NAMESPACE, OFFERED, READS, Fact, Facts, is_contested


class FactIndex:
    def __init__(self) -> None:
        self._topics: dict[object, dict[Fact, list[str]]] = {}  # each fact's holders, sorted
        self._facts: dict[str, tuple[Fact, ...]] = {}
        self._values: dict[str, Facts] = {}
        self._was: dict[Fact, object] = {}  # of the facts that were filed since `settle`

    def fill(self, found: Iterable[tuple[str, Facts]]) -> None:
        """For an empty index, and namespaces in their order."""
        for namespace, facts in found:
            self._keep(namespace, facts)
            for fact in facts:
                self._topics.setdefault(fact[0], {}).setdefault(fact, []).append(namespace)

    def file(self, namespace: str, facts: Facts) -> None:
        """In place of those that the namespace had."""
        old = set(self._facts.get(namespace, ()))
        valued = [fact for fact, value in facts.items() if value is not None]
        for fact in chain(old ^ facts.keys(), valued):
            if fact[1] != READS and fact not in self._was:
                self._was[fact] = self._state(fact)
        for fact in old - facts.keys():
            topic = self._topics[fact[0]]
            del topic[fact][bisect_left(topic[fact], namespace)]
            if not topic[fact]:
                del topic[fact]
            if not topic:
                del self._topics[fact[0]]
        for fact in facts.keys() - old:
            insort(self._topics.setdefault(fact[0], {}).setdefault(fact, []), namespace)
        self._keep(namespace, facts)

    def _keep(self, namespace: str, facts: Facts) -> None:
        self._facts.pop(namespace, None)
        self._values.pop(namespace, None)
        if facts:
            self._facts[namespace] = tuple(facts)
        if values := {fact: value for fact, value in facts.items() if value is not None}:
            self._values[namespace] = values

    def settle(self) -> None:
        """Call once the results of all that was filed are stored."""
        self._was.clear()

    def _state(self, fact: Fact) -> object:
        """As much of it as a reader can tell."""
        holders = self._topics.get(fact[0], {}).get(fact)
        if not holders or fact not in self._values.get(holders[0], ()):
            return bool(holders)
        return [(name, self._values[name][fact]) for name in (holders[0], holders[-1])]

    def _readers(self, topic: object) -> Iterator[str]:
        facts = self._topics.get(topic, {}).items()
        return chain.from_iterable(names for fact, names in facts if fact[1] not in OFFERED)

    def concerned(self, changed: Iterable[str]) -> set[str]:
        """Those that read what was filed anew, or read a namespace whose objects changed."""
        topics = {fact[0] for fact, was in self._was.items() if was != self._state(fact)}
        topics.update((NAMESPACE, name) for name in changed)
        return self.readers_of(topics)

    def readers_of(self, topics: Iterable[object]) -> set[str]:
        return set(chain.from_iterable(map(self._readers, topics)))

    def with_inputs(self, namespaces: Collection[str], most: int) -> set[str]:
        """These, and those that have what they read. It gives up once it has more than `most`."""
        found, added = set(namespaces), set(namespaces)
        held: set[Fact] = set()
        read: set[object] = set()
        while added and len(found) <= most:
            facts = set(chain.from_iterable(self._facts.get(name, ()) for name in added)) - held
            held |= facts
            topics = {fact[0] for fact in facts if fact[1] not in OFFERED} - read
            read |= topics
            added = {name for topic in topics for name in self._inputs(topic, held)} - found
            found |= added
        return found

    def _inputs(self, topic: object, held: set[Fact]) -> Iterator[str]:
        if isinstance(topic, tuple) and topic[0] == NAMESPACE:
            yield topic[1]
        facts = self._topics[topic]
        if is_contested(facts):
            yield from self._readers(topic)
        for fact, holders in facts.items():
            if fact in self._values.get(holders[0], ()):
                yield from (holders[0], holders[-1])
            elif fact[1] != READS and fact not in held:
                yield holders[-1]
