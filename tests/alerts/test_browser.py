import re

import pytest
from playwright.sync_api import expect

from tests.alerts.world import text
from tests.certs import issue


@pytest.mark.django_db(transaction=True)
def test_snoozing_from_the_link_in_a_mail(world, admin, visit, check_page, settings, live_server):
    settings.CERTDASH_URL = live_server.url
    world.put("shop/web", issue("web", 20), used_by=["web"])
    [mail] = world.after()
    page = visit(admin, re.search(r"Acknowledge or snooze: http://[^/]+(\S+)", text(mail))[1])
    page.get_by_role("button", name="Snooze").click()
    page.get_by_label("Reason").fill("Replaced on Friday")
    page.get_by_role("button", name="Snooze").click()
    expect(page.get_by_text("Replaced on Friday")).to_be_visible()
    check_page(page)

    assert world.after(days=6, hours=12) == []
    page.get_by_role("link", name="Alerts", exact=True).first.click()
    expect(page.get_by_role("row").filter(has_text="Held")).to_contain_text("Replaced on Friday")
    check_page(page)
