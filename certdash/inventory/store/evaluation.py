"""Evaluates the whole cluster, or for a watch only the namespaces that its changes concern.

Both run the same rules. A part is given as a smaller snapshot, which has all that its rules read.
"""

import datetime as dt
import weakref
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from certdash.discovery.parts import Namespaces, Watched, differing, for_rules
from certdash.discovery.served_only import with_probes
from certdash.discovery.snapshot import Snapshot
from certdash.inventory.store.cache import StoredInventory
from certdash.inventory.store.content import Certificates
from certdash.pki.chains import name_key
from certdash.rules.assess import assess_context, context_of
from certdash.rules.fact_index import FactIndex
from certdash.rules.facts import Facts, facts_by_namespace
from certdash.rules.types import Assessment, Policy

MOST_NAMESPACES = 400  # in a part; they have to fit into an SQL IN clause
FEW_LOCATIONS = 1000  # beyond this, a part is worth its while only up to half of the cluster


@dataclass(frozen=True)
class Inputs:
    """What the rules take besides a snapshot and the time. Any change concerns every namespace."""

    policies: object
    policy_for: Callable[[str], Policy] = field(compare=False)
    known_cas: Certificates = field(compare=False)  # these concern only what they may have signed
    published_keys: Collection[str]


class Evaluation(NamedTuple):
    namespaces: Namespaces
    snapshot: Snapshot  # with the locations and probes of only those
    assessment: Assessment


# Gives the inventory as it should now be, in some namespaces or all.
Source = Callable[[Namespaces], Snapshot]


def evaluate(
    source: Source, namespaces: Namespaces, inputs: Inputs, now: dt.datetime
) -> tuple[Evaluation, Iterator[tuple[str, Facts]]]:
    """The facts are worked out only if they are asked for."""
    snapshot = source(namespaces)
    # Where copies disagree the first or the last counts, so a part must have the whole's order.
    ordered = sorted(snapshot.locations, key=attrgetter("ref.namespace"))
    snapshot = with_probes(replace(snapshot, locations=tuple(ordered)), snapshot.probes)
    seen = snapshot if namespaces is None else for_rules(snapshot, namespaces)
    context = context_of(seen, now, inputs.policy_for, inputs.known_cas, inputs.published_keys)
    assessment = assess_context(seen, context)
    if namespaces is not None:
        own = (each for each in assessment.findings if each.ref.namespace in namespaces)
        assessment = replace(assessment, findings=tuple(own))
    facts = facts_by_namespace(seen, context, assessment)
    # They refer back, and would keep every location alive through the next several scans.
    weakref.finalize(facts, context.contexts.clear)
    return Evaluation(namespaces, snapshot, assessment), facts


class PartialEvaluator:
    """What a watch keeps from one change to the next. It begins with the whole cluster."""

    def __init__(self, watched: Watched, inputs: Inputs, now: dt.datetime) -> None:
        self.watched, self.inputs, self.began = watched, inputs, now
        self.index = FactIndex()
        self.outdated: set[str] = set()  # what is stored may not be what `watched` would give

    def notice(self, watched: Watched) -> bool:
        """Returns False if what has changed concerns the whole cluster."""
        changed, self.watched = watched.changed_since(self.watched), watched
        self.outdated.update(changed or ())
        return changed is not None

    def evaluate(
        self, source: Source, stored: StoredInventory, now: dt.datetime
    ) -> Evaluation | None:
        """None if the changes concern too much of the cluster."""
        index, allowance = self.index, max(FEW_LOCATIONS, stored.size // 2)
        part = index.with_inputs(self.outdated | index.concerned(self.outdated), MOST_NAMESPACES)
        while len(part) <= MOST_NAMESPACES and (allowance := allowance - stored.size_of(part)) >= 0:
            evaluation, facts = evaluate(source, part, self.inputs, now)
            found = dict(facts)
            for name in part:
                index.file(name, found.get(name, {}))
            if (concerned := differing(stored.metadata, evaluation.snapshot)) is None:
                return None
            self.outdated |= concerned
            wider = index.with_inputs(part | concerned, MOST_NAMESPACES)
            if wider == part:  # only now are the facts right, and so those that changed
                wider = index.with_inputs(part | index.concerned(self.outdated), MOST_NAMESPACES)
            if wider == part:
                return evaluation
            part = wider
        return None

    def accepts(self, inputs: Inputs) -> bool:
        """Takes new inputs, unless they concern the whole cluster."""
        if inputs != self.inputs:
            return False
        if inputs.known_cas != self.inputs.known_cas:
            changed = set(inputs.known_cas).symmetric_difference(self.inputs.known_cas)
            self.outdated |= self.index.readers_of({name_key(each.subject) for each in changed})
            self.inputs = inputs
        return True

    def settle(self, outdated: set[str]) -> None:
        self.index.settle()
        self.outdated = outdated
