"""Alerts after a clock that was ahead has been corrected."""

from certdash.alerts.models import Message
from tests.alerts.world import subjects
from tests.certs import issue


def test_reminders_that_a_wrong_clock_sent_early_come_again_on_time(world):
    world.put("shop/web-tls", issue("web", 10.5))
    world.after()
    assert subjects(world.after(days=8)) == ["Critical: web expires in 2 days"]
    assert world.after(days=-8) == []
    mailed = {day: subjects(mails) for day in range(1, 6) if (mails := world.after(days=1))}
    assert mailed == {4: ["Critical: web expires in 6 days"]}


def test_a_message_that_was_to_be_retried_by_the_wrong_clock_is_sent(world, settings):
    world.after()
    working, settings.CERTDASH_EMAIL_URL = settings.CERTDASH_EMAIL_URL, "smtp://127.0.0.1:1"
    world.put("shop/web-tls", issue("web", -1))
    world.after(days=8)
    world.wait(days=-8)
    world.scan()
    world.work()
    assert Message.objects.get().attempts > 1
    settings.CERTDASH_EMAIL_URL = working
    assert len(world.work()) == 1


def test_the_next_digest_is_not_skipped(world, settings):
    settings.CERTDASH_DIGEST = "mon 08:00"
    world.after()
    world.after(days=8)
    world.after(days=-8)
    assert subjects(world.after(days=6)) == ["Weekly digest: nothing needs attention"]
