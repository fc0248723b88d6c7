"""The verifier, judged by real OpenSSL handshakes on generated clusters.

Seeded: the same shapes on every run. CERTDASH_TEST_EXAMPLES asks for more of them.
"""

import datetime as dt
import functools
import itertools
import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from certdash.discovery.snapshot import Ref
from certdash.pki.issuing import Pair
from certdash.rotation.goals import NewCa, Reissue, Replace, Upload
from certdash.rotation.planner import make_plan, replace_certificate, schedule, trust
from certdash.rotation.planner.context import PlanningContext, RolloutOptions
from certdash.rotation.planner.rollback import plan_rollback, supposing
from certdash.rotation.verification import with_verdict
from tests import certs
from tests.rotation.generated import HOST, NAMESPACE, Cluster, Playout
from tests.rotation.test_planner import Manifests

SEEDS = range(int(os.environ.get("CERTDASH_TEST_EXAMPLES", "60")))
# These confirmations are about a workload's pods, and excuse no failed handshake.
HARMLESS = {"downtime", "will-not-roll", "gitops-repoint"}


class Case:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.cluster = Cluster(self.random)
        self.goal = self.choose_goal()
        self.context = PlanningContext(
            Manifests(self.cluster.documents), "test", dt.datetime.now(dt.UTC)
        )
        self.context.include("test")
        self.proposed = make_plan(self.context, self.goal, RolloutOptions(wave_size=2))

    def choose_goal(self):
        cluster = self.cluster
        name = self.random.choice([*"aaa", *sorted({"root", "issuer"} & set(cluster.data))])
        target = Ref(cluster.kinds[name], NAMESPACE, name)
        kind = self.random.choice(["reissue", "new-ca", "same root", "another root"])
        if name != "a" or kind in ("reissue", "new-ca"):
            return Replace(target, Reissue() if kind == "reissue" else NewCa())
        issuer = cluster.issuer if kind == "same root" else certs.authority("Bought Root")
        new = certs.issue("a", 90, issuer, names=[HOST])
        chain = (new.parsed, issuer.parsed) if issuer is not cluster.root else (new.parsed,)
        return Replace(target, Upload.of(Pair(new.key, chain)))

    def is_accepted(self, steps):
        planned = with_verdict(self.proposed._replace(steps=steps), self.context, self.goal.source)
        self.problems = [each for each in planned.plan.problems if each.code not in HARMLESS]
        return bool(steps) and not self.problems

    def failures(self, steps):
        """The first one, if any."""
        found = Playout(self.cluster, self.proposed.contents).failures(steps)
        return list(itertools.islice(found, 1))

    def damaged_steps(self):
        steps = list(self.proposed.steps)
        at, other = self.random.randrange(len(steps)), self.random.randrange(len(steps))
        step, damage = steps[at], self.random.choice(["drop", "move", "edit"])
        if damage == "edit" and step.action.kind == "write":
            steps[at] = step._replace(action=replace(step.action, edits=step.action.edits[1:]))
        elif damage == "move":
            phase = steps[other].phase
            steps.insert(other, steps.pop(at)._replace(phase=phase))
        else:
            del steps[at]
        return steps


case_of = functools.cache(Case)


def test_no_handshake_fails_in_an_accepted_plan_or_in_its_rollback_from_any_step():
    accepted = Counter()
    for seed in SEEDS:
        case = case_of(seed)
        steps = case.proposed.steps
        if not case.is_accepted(steps):
            # The planner may refuse or ask, but it proposes nothing that the verifier must stop.
            assert "unsafe-plan" not in {each.code for each in case.problems}, (seed, case.problems)
            continue
        accepted[len(case.proposed.plan.phases)] += 1
        for done in range(1, len(steps) + 1):
            has_failed = done < len(steps) and steps[done].batch == steps[done - 1].batch
            rollback = plan_rollback(supposing(steps, done), has_failed)
            assert case.failures([*steps[:done], *rollback]) == [], (seed, done)

    assert min(accepted[1], accepted[3]) >= len(SEEDS) / 10


def test_a_plan_that_is_damaged_at_random_is_refused_unless_it_still_breaks_nothing():
    harmful = 0
    for seed in SEEDS:
        case = case_of(seed)
        is_plain = not any(each.get("immutable") for each in case.cluster.documents)
        for _ in range(3) if is_plain and case.is_accepted(case.proposed.steps) else ():
            steps = case.damaged_steps()
            if failures := case.failures(steps):
                harmful += 1
                assert not case.is_accepted(steps), (seed, failures[0])

    assert harmful >= len(SEEDS) / 4


def forget_to_trust_the_new_ca(monkeypatch):
    monkeypatch.setattr(trust, "add_root", lambda *arguments: None)


def forget_to_restart(monkeypatch):
    monkeypatch.setattr(schedule, "plan_consumers", lambda *arguments: ([], []))


def forget_the_private_key(monkeypatch):
    monkeypatch.setattr(replace_certificate.plain_pem, "with_key", lambda loc, key, old, new: old)


@pytest.mark.parametrize(
    "sabotage", [forget_to_trust_the_new_ca, forget_to_restart, forget_the_private_key]
)
def test_a_broken_planner_fails_real_handshakes_and_is_refused(sabotage, monkeypatch):
    sabotage(monkeypatch)
    cases = (Case(seed) for seed in range(20))

    failing = [c for c in cases if not c.proposed.plan.problems and c.failures(c.proposed.steps)]

    assert len(failing) >= 2
    for case in failing:
        assert not case.is_accepted(case.proposed.steps)
        assert "unsafe-plan" in {each.code for each in case.problems}
