"""A year of 500 certificates under downtime, mail failures, rejections, snoozes and killed workers.

What should have been mailed is worked out here from the certificates alone, and compared with
what a real SMTP server received.
"""

import datetime as dt
import random
import re
from collections import Counter, defaultdict

import pytest
from django.utils import timezone

from certdash.alerts import snoozing
from certdash.alerts.delivery import mail, outbox, sending
from certdash.alerts.evaluation import incidents
from certdash.alerts.models import Route
from certdash.inventory.models import Cluster, Finding
from certdash.runtime.jobs.leases import Lease
from tests.alerts.world import OPERATOR, START, text
from tests.certs import authority, issue

EARLY, CONTACT = "early@example.com", "contact@example.com"
# Each recipient's thresholds, and the one namespace that it follows, if not all.
AUDIENCES = {
    OPERATOR: ((30, 14, 7, 1, 0), None),
    EARLY: ((60, 21, 3, 0), "team-1"),
    CONTACT: ((30, 14, 7, 1, 0), "team-2"),
}
KILL_POINTS = (
    (incidents, "write"),
    (outbox, "pack"),
    (mail, "build"),
    (sending, "record_failure"),
    (sending, "record_sent"),
)
TOLD = re.compile(r"^(?:WARNING|CRITICAL): (\S+) expire", re.MULTILINE)
CLOSED = re.compile(r"^(RESOLVED|CLOSED): (\S+) (.*)", re.MULTILINE)
SPAM = "casino"  # the mail server never accepts this word
UNWATCHED = "team-9"  # from the middle of the year


class Killed(BaseException):
    pass


class Year:
    def __init__(self, world, monkeypatch, seed):
        self.world, self.chance = world, random.Random(seed)
        self.ca = authority(days=5000)
        self.stored, self.expiries, self.renewals = {}, {}, {}
        self.kill_rate, self.smtp_fault, self.is_dead = 0, None, False
        self.events, self.repeats_allowed, self.copies = Counter(), Counter(), Counter()
        self.told = defaultdict(set)  # (recipient, certificate, threshold) -> Message-IDs
        self.owed, self.wrong = set(), []
        self.snoozed, self.acknowledged, self.fates = set(), set(), {}
        world.mailbox.rejected[SPAM] = "554 Looks like spam"
        for owner, name in KILL_POINTS:
            monkeypatch.setattr(owner, name, self.killable(name, getattr(owner, name)))
        # A killed worker releases nothing.
        release = Lease._set_expiry
        monkeypatch.setattr(Lease, "_set_expiry", lambda *a, **k: self.is_dead or release(*a, **k))
        self.accept = world.mailbox.handle_DATA
        world.mailbox.handle_DATA = self.handle_data
        for number in range(500):
            self.renew(f"team-{number % 10}/tls-{number}", self.chance.uniform(-5, 365))

    def renew(self, where, days):
        name = f"{'host' if len(self.expiries) % 100 else SPAM}-{len(self.expiries)}"
        issued = issue(name, days, self.ca)
        if where in self.stored:
            self.fates[self.stored[where]] = (
                f"RESOLVED was renewed until {issued.parsed.not_after:%F}"
            )
        self.world.put(where, issued)
        self.stored[where], self.expiries[name] = name, issued.parsed.not_after
        # Most are renewed in time, and some only once they have expired.
        self.renewals[where] = self.expiries[name] - dt.timedelta(self.chance.uniform(-5, 12))

    def drop(self, where, fate):
        self.fates[self.stored.pop(where)] = fate
        del self.world.locations[where], self.renewals[where]

    def change_the_cluster(self):
        for where, when in list(self.renewals.items()):
            if where.startswith(UNWATCHED) and timezone.now() > START + dt.timedelta(days=180):
                Cluster.objects.update(namespaces=[f"team-{number}" for number in range(9)])
                self.drop(where, "CLOSED is no longer watched")
            elif when <= timezone.now() and self.chance.random() < 0.05:
                self.drop(where, "RESOLVED was deleted")
            elif when <= timezone.now():
                self.renew(where, self.chance.uniform(200, 400))

    def silence_some(self):
        """Each is silenced for good, often while its alert is in a failing message."""
        findings = list(Finding.objects.open().select_related("certificate").order_by("name"))
        for finding in self.chance.sample(findings, min(2, len(findings))):
            name, now = finding.certificate.label, timezone.now()
            if self.chance.random() < 0.5:
                snoozing.snooze([finding], "someone", now + dt.timedelta(days=300), "Known")
                self.snoozed.add(name)
            else:
                snoozing.acknowledge([finding], "someone")
                self.acknowledged.add(name)

    def is_silenced(self, name, threshold):
        return name in self.snoozed or (name in self.acknowledged and (threshold or 0) > 1)

    def killable(self, name, function):
        def run(*arguments):
            if self.chance.random() < self.kill_rate:
                self.is_dead = True
                self.events[f"killed before {name}"] += 1
                if name == "record_sent":
                    self.repeats_allowed[f"<{arguments[0].token.hex}@certdash>"] += 1
                raise Killed
            return function(*arguments)

        return run

    async def handle_data(self, server, session, envelope):
        if self.smtp_fault:
            self.events[self.smtp_fault] += 1
            if self.smtp_fault == "hang-up":
                server.transport.abort()
            return "451 Try later"
        answer = await self.accept(server, session, envelope)
        if not answer.startswith("250"):
            self.events["rejected"] += 1
            return answer
        received = self.world.mailbox.messages[-1]
        recipient, message_id = received["To"], str(received["Message-ID"])
        self.copies[message_id] += 1
        for name in TOLD.findall(text(received)):
            threshold = self.tightest(recipient, name)
            self.told[recipient, name, threshold].add(message_id)
            if self.is_silenced(name, threshold) or name in self.fates:
                self.wrong.append(f"{name} was mailed after it was silenced or gone")
        for word, name, outcome in CLOSED.findall(text(received)):
            self.events[" ".join([word, *outcome.split()[:2]])] += 1
            if not f"{word} {outcome}".startswith(self.fates.get(name, "nothing")):
                self.wrong.append(f"{word}: {name} {outcome}, not {self.fates.get(name)}")
        return answer

    def tightest(self, recipient, name):
        days_left = (self.expiries[name] - timezone.now()) / dt.timedelta(days=1)
        return min((days for days in AUDIENCES[recipient][0] if days_left <= days), default=None)

    def due(self):
        return {
            (recipient, name, threshold)
            for where, name in self.stored.items()
            for recipient, (_, namespace) in AUDIENCES.items()
            if namespace in (None, where.partition("/")[0])
            and (threshold := self.tightest(recipient, name)) is not None
            and not (name.startswith(SPAM) or name in self.snoozed or name in self.acknowledged)
        }

    def tick(self):
        self.is_dead = False
        try:
            self.world.tick()
        except Killed:
            self.world.queue.clear()

    def run_one_period(self):
        is_downtime = self.chance.random() < 0.06
        self.events["downtime"] += is_downtime
        # Each period costs a scan, so most are days long; the short ones catch retries under way.
        hours = (144, 360) if is_downtime else self.chance.choice([(0.2, 24), (24, 144), (72, 144)])
        self.world.wait(hours=self.chance.uniform(*hours))
        self.silence_some()
        self.change_the_cluster()
        self.world.scan()
        self.smtp_fault = self.chance.choices([None, "refusal", "hang-up"], [6, 1, 1])[0]
        self.kill_rate = self.chance.choice([0, 0.25])
        self.tick()
        if self.smtp_fault or (self.kill_rate and self.chance.random() < 0.5):
            return  # the trouble lasts into the next period
        due = self.due()
        if self.kill_rate:
            self.kill_rate = 0
            self.world.wait(seconds=31)
            self.tick()
        # A message that last failed in an earlier period is long past its pause.
        assert due <= set(self.told), f"missed on {timezone.now():%Y-%m-%d}"
        self.owed |= due


@pytest.mark.one_database
@pytest.mark.parametrize("seed", [1])
def test_a_bad_year_misses_no_threshold_and_repeats_only_when_it_must(world, monkeypatch, seed):
    Route.objects.create(name="e", namespaces=["team-1"], thresholds=[60, 21, 3], addresses=[EARLY])
    Route.objects.create(name="same", addresses=[OPERATOR.capitalize()])
    world.contacts = {"team-2": CONTACT}
    year = Year(world, monkeypatch, seed)
    while timezone.now() < START + dt.timedelta(days=365):
        year.run_one_period()

    assert year.wrong == []
    assert all(threshold is not None for _, _, threshold in year.told), "none was too early"
    assert all(len(ids) == 1 for ids in year.told.values()), "each threshold has one Message-ID"
    repeats = year.copies - Counter(set(year.copies))
    assert repeats and repeats <= year.repeats_allowed
    assert len(year.owed) > 1000 and len(+year.events) == len(KILL_POINTS) + 7, year.events
    print(len(year.owed), "thresholds;", len(year.copies), "mails;", repeats.total(), year.events)
