"""Walks every route, by GET and POST, as people who may not see or may not change the data.

Names outside `shop` of `prod` hold "canary"; names that only an admin may see hold "adminonly".
"""

import datetime as dt
import re
from collections import defaultdict

import pytest
from django.core.management.color import no_style
from django.db import connection
from django.test import Client
from django.utils import timezone

from certdash.accounts import audit, tokens
from certdash.accounts.access import Access, Right, Role
from certdash.accounts.models import Grant
from certdash.alerts.evaluation import evaluate
from certdash.alerts.models import Channel, Route
from certdash.discovery.snapshot import Ref
from certdash.inventory import compromised
from certdash.inventory.models import Policy, SavedView
from certdash.rotation.sources import signing
from certdash.runtime.encryption import seal
from tests.accounts.routes import Walker, routes
from tests.fixtures.estate import HIDDEN, add_rotation

ADMIN_ONLY = "adminonly"
OUTSIDE_SHOP = rf"{ADMIN_ONLY}|canary[-.@]\w"  # a rollout has a canary too
ANYTHING = rf"{OUTSIDE_SHOP}|web-tls|web\.example|Shared CA"
INLINE_CODE = re.compile(r"<style|<[^>]*\s(?:style|on[a-z]+|hx-on[^=\s]*)=|<script(?![^>]* src=)")

SIGN_IN = {"account_login", "account_logout", "openid_connect_login", "openid_connect_callback"}
LINKS = {"first_admin", "sign_in_link", "choose_password"}
# What anyone who is signed in may write: their own things.
OWN = {
    "account_logout": {"django_session", "accounts_auditentry"},
    "inventory:save_view": {"inventory_savedview"},
}
# An operator of one namespace may ask for a scan of its cluster.
SCANS = dict.fromkeys(
    ("clusters:scan", "clusters:scan_all", "api:scan_cluster"),
    frozenset({"inventory_cluster", "accounts_auditentry"}),
)

SHOP, ELSEWHERE = (("prod",), ("shop",)), (("prod",), ("elsewhere",))
# Their rights, what they must not see, and what they may write (None: they have work to do here).
PEOPLE = {
    "viewer": ([Right(Role.VIEWER)], ADMIN_ONLY, OWN),
    "operator elsewhere": ([Right(Role.OPERATOR, *ELSEWHERE)], ANYTHING, OWN | SCANS),
    "operator elsewhere who sees shop": (
        [Right(Role.OPERATOR, *ELSEWHERE), Right(Role.VIEWER, *SHOP)],
        OUTSIDE_SHOP,
        OWN | SCANS,
    ),
    "admin of shop": ([Right(Role.ADMIN, *SHOP)], OUTSIDE_SHOP, None),
}


@pytest.fixture
def ids_from_one(db):
    with connection.cursor() as cursor:
        sequences = connection.introspection.sequence_list()
        for statement in connection.ops.sequence_reset_by_name_sql(no_style(), sequences):
            cursor.execute(statement)


@pytest.fixture
def walker(ids_from_one, estate, admin, make_person, settings, valkey, monkeypatch):
    # No worker runs, so nothing would come of waiting for a plan.
    monkeypatch.setattr("certdash.rotation.views.pending.BRIEF", dt.timedelta(0))
    monkeypatch.setattr("certdash.api.v1.rotations.WORKER_SECONDS", 0)
    web, hidden = Ref("Secret", "shop", "web-tls"), Ref("Secret", HIDDEN, "canary-tls")
    app = Ref("Deployment", HIDDEN, "canary-app")
    add_rotation(estate, web, Ref("Deployment", "shop", "web"), "draft")
    add_rotation(estate, web, app, "draft")
    add_rotation(estate, hidden, app, "awaiting-approval")
    for ref, old in ((web, estate.web), (hidden, estate.hidden)):
        everything = Access.unrestricted("planner")
        signing.open_request(estate.prod, ref, "tls.crt", old.parsed, (), everything)

    for leaked in (estate.ca, estate.hidden):
        compromised.mark(Access.unrestricted("marker"), leaked.pem, "Seen in canary-ns")
    compromised.evaluate_clusters(in_worker=False)
    tokens.issue("tests", f"{ADMIN_ONLY}-token", Right(Role.VIEWER), owner=admin)
    make_person(f"{ADMIN_ONLY}-person", Role.VIEWER)
    Grant.objects.create(group=f"{ADMIN_ONLY}-group")
    SavedView.objects.create(user=admin, name=f"{ADMIN_ONLY}-view", query="q=x")
    audit.record("tests", "thing.done", cluster="prod", namespace=HIDDEN, target=ADMIN_ONLY)
    Channel.objects.create(name="room", address=seal(f"unused://{ADMIN_ONLY}".encode()))
    Route.objects.create(name="route", namespaces=[HIDDEN], addresses=["canary@example.com"])
    Policy.objects.create(name="both", namespaces=["shop", HIDDEN], max_lifetime_days=9)
    Policy.objects.create(name="canary-policy", cluster=estate.other)
    settings.CERTDASH_ALERT_TO = ["operator@example.com"]
    evaluate.run(timezone.now() + dt.timedelta(minutes=1))
    return Walker(estate)


@pytest.fixture
def caller(client_for):
    """A session, and a token that is as wide as the person can make it."""

    def connect(user, role):
        client = client_for(user)
        client.raise_request_exception = False
        client.secrets = {}
        for purpose, right in (("api", Right(role)), ("calendar", Right(Role.VIEWER))):
            secret = tokens.issue("tests", "own", right, owner=user, purpose=purpose)
            tokens.authenticate(secret, purpose)  # its first use is noted, which is a write
            client.secrets[purpose] = secret
        return client

    return connect


def leaks(answer, hidden):
    names = set(re.findall(rf"(?:{hidden})[\w-]*", answer.text))
    return sorted(name for name in names if name not in answer.request)


def report(faults):
    """One example for each route."""
    return "\n".join({answer.route: f"{answer.request}: {why}" for answer, why in faults}.values())


@pytest.mark.one_database
def test_a_stranger_sees_nothing_and_changes_nothing(walker):
    faults = []
    for answer in walker.walk(Client()):
        name = answer.route.name
        is_closed = answer.status in (401, 405) or answer.location.startswith("/accounts/login/")
        if not (is_closed or name in SIGN_IN or (name in LINKS and answer.status == 410)):
            faults.append((answer, f"is open ({answer.status})"))
        if found := leaks(answer, ANYTHING) or answer.written:
            faults.append((answer, found))
    assert not faults, report(faults)


# The admins' walks reach every query, with a scope and without one.
@pytest.mark.parametrize(
    "who",
    [pytest.param(who, marks=() if "admin" in who else pytest.mark.one_database) for who in PEOPLE],
)
def test_nothing_leaks_and_nothing_is_written(walker, make_person, caller, who):
    rights, hidden, may_write = PEOPLE[who]
    if "canary" in hidden:
        hidden += f"|{walker.estate.hidden.sha256[:12]}"
    user, faults = make_person("walker"), []
    for right in rights:
        Grant.objects.create(user=user, **vars(right))
    for answer in walker.walk(caller(user, min(rights[0].role, Role.OPERATOR))):
        if answer.status == 500:
            faults.append((answer, "fails"))
        if found := leaks(answer, hidden):
            faults.append((answer, f"shows {found}"))
        if may_write and (tables := answer.written - may_write.get(answer.route.name, set())):
            faults.append((answer, f"writes {tables}"))
    assert not faults, report(faults)


def test_the_walk_reaches_the_data_and_no_page_has_inline_code(walker, admin, caller):
    """An admin's walk shows that the others can fail."""
    statuses, shown, writing, faults = defaultdict(set), set(), set(), []
    for answer in walker.walk(caller(admin, Role.OPERATOR)):
        statuses[answer.route.name].add(answer.status)
        if leaks(answer, OUTSIDE_SHOP):
            shown.add(answer.route.name)
        if answer.written:
            writing.add(answer.route.name)
        if answer.status == 500:
            faults.append((answer, "fails"))
        if answer.is_html and (inline := INLINE_CODE.search(answer.text)):
            faults.append((answer, inline[0]))
    assert not faults, report(faults)
    missed = {name for name, seen in statuses.items() if seen <= {404, 405}}
    assert missed <= SIGN_IN | {"api:unknown"}, "the walker needs a row that these routes take"
    assert shown >= {"inventory:csv", "inventory:workload", "alerts:calendar", "metrics", "audit"}
    assert writing >= {"alerts:acknowledge", "rotation:begin", "api:approve_rotation", "people"}


def test_only_the_token_api_is_exempt_from_csrf(db):
    exempt = {route.name for route in routes() if getattr(route.view, "csrf_exempt", False)}
    assert {name.partition(":")[0] for name in exempt} == {"api"}
    assert Client(enforce_csrf_checks=True).post("/accounts/login/").status_code == 403
