import datetime as dt
import json

import pytest
from django.contrib.auth.models import User

from certdash.accounts.models import AuditEntry, Grant, Membership
from certdash.alerts.models import Channel, Notice, Route
from certdash.configuration.at_start import apply_at_start
from certdash.configuration.exporting import export
from certdash.configuration.models import Declaration
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster, ListedEndpoint, Policy
from certdash.kube.kubeconfig import resolve
from certdash.rotation.models import Repository
from certdash.runtime.encryption import unseal
from tests.configuration.samples import EVERYTHING, OPS, PROD, SLACK, VARIABLES
from tests.fixtures.estate import add_rotation

EMPTY = "name: platform\n...\n"


def routes(configuration, *names):
    entries = [{"name": name, "addresses": ["a@example.com"]} for name in names]
    return json.dumps({"name": configuration, "routes": entries})


def route_names():
    return [route.name for route in Route.objects.all()]


def test_a_file_creates_everything_as_the_forms_would(apply, stored):
    assert len(apply(EVERYTHING)) == 7

    prod, route, policy = Cluster.objects.get(), Route.objects.get(), Policy.objects.get()
    assert (prod.needs_approval, resolve(prod.target()).user) == (True, {"token": "canary-prod"})
    assert (route.cluster, route.thresholds, route.addresses) == (
        prod,
        [30, 7],
        ["shop@example.com"],
    )
    assert unseal(route.channels.get().address).decode() == SLACK
    assert (policy.window_days, policy.window_start) == ([5, 6], dt.time(12, 30))
    assert policy.allowed_issuers == ["Example, Inc. CA"]
    assert policy.annotations == {
        "certdash.io/never-rotate": "true",
        "certdash.io/renews-at-days": "14",
    }
    assert ListedEndpoint.objects.get().address == ("db.example.com", 6432, "postgres")
    assert Repository.objects.get().remote().token == "canary-git"
    assert str(Grant.objects.get().right) == "operator in shop of prod"
    assert [entry.action for entry in AuditEntry.objects.order_by("pk")] == [
        *("cluster.added", "channel.created", "route.created", "policy.created", "endpoint.added"),
        *("repository.created", "role.granted", "configuration.applied"),
    ]
    assert "canary" not in repr((stored(), apply.changes))


def test_applying_again_writes_nothing(apply, stored):
    apply(EVERYTHING)
    before = stored()

    assert apply(EVERYTHING, prune=True) == []
    assert stored() == before


def test_a_dry_run_shows_the_difference_and_stores_nothing(apply, stored):
    apply(EVERYTHING)
    before, edited = stored(), EVERYTHING.replace("[7, 30]", "[60]")
    variables = VARIABLES | {"GIT_TOKEN": "canary-2", "PROD_TOKEN": "canary-3"}

    apply(edited, variables=variables, dry_run=True)
    shown = [line for change in apply.changes for line in change.lines()]

    assert stored() == before
    assert shown == [
        *("change cluster prod", "    token: a new credential"),
        "    Its server is https://127.0.0.1:1.",
        *("change route shop", "    thresholds: [30, 7] -> [60]"),
        *("change repository fleet", "    token: a new credential"),
    ]
    apply(edited, variables=variables)
    assert [line for change in apply.changes for line in change.lines()] == shown
    assert Repository.objects.get().remote().token == "canary-2"


def test_a_field_that_is_left_out_returns_to_its_default(apply):
    apply(EVERYTHING)
    apply("name: platform\nclusters: [{name: prod}]\npolicies: [{name: short, warning_days: 9}]")

    policy = Policy.objects.get()
    assert (policy.effect, policy.annotations, policy.window_start) == ("audit", {}, dt.time(2))
    assert not Cluster.objects.get().needs_approval
    assert resolve(Cluster.objects.get().target()).user == {"token": "canary-prod"}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("team-*", "Team", "line 15: routes[0].namespaces: 'Team' is not a namespace"),
        ("[ops]", "[opps]", "routes[0].channels: 'opps' is not the name of a channel"),
        ("[ops]", f"['{SLACK}']", "routes[0].channels: That address is not the name of a channel"),
        ("[sat, sun]", "[]", "policies[0].window_days: Select the days"),
        (":6432", ":0", "endpoints[0]: That address is not a valid address"),
        ("https://git.", "http://git.", "repositories[0].url: The token is sent"),
        ("https://git.", "https://me:canary@git.", "with no user or token in it"),
        ("namespaces: [shop]\n...", "namespaces: ['*']", "group_roles[0]: '*' is not a namespace"),
        ("    server: https://127.0.0.1:1\n", "", "clusters[0]: The server must be an https"),
    ],
)
def test_one_fault_stops_all_of_it(refused, old, new, expected):
    assert expected in refused(EVERYTHING.replace(old, new))


def test_a_stored_token_does_not_follow_a_repository_to_another_server(apply, refused):
    apply(EVERYTHING)

    assert "another server, so give its token" in refused(export().replace("git.ex", "other.ex"))


def test_a_cluster_keeps_its_stored_token_only_for_the_same_server(apply, refused):
    apply(f"name: platform{PROD}")
    text = f"name: platform{PROD}".replace("PROD_TOKEN", "UNSET, optional: true")

    assert apply(text) == []
    assert "There is no token" in refused(text.replace(":1\n", ":2\n"))


def test_a_kubeconfig_follows_the_rules_of_an_upload(apply, refused):
    def files(user):
        context = {"name": "c", "context": {"cluster": "c", "user": "c"}}
        cluster = {"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}
        users = [{"name": "c", "user": user}]
        return {"k": json.dumps({"clusters": [cluster], "users": users, "contexts": [context]})}

    text = "name: a\nclusters: [{name: prod, kubeconfig: {file: k}, context: c}]"
    assert "names a file (tokenFile)" in refused(text, files=files({"tokenFile": "token"}))
    assert apply(text, files=files({"token": "canary"})) == ["create cluster prod"]
    assert apply(text, files=files({"token": "canary"})) == []


def test_prune_deletes_only_what_this_configuration_declared(apply):
    Route.objects.create(name="from-a-page", addresses=["a@example.com"])
    apply(routes("a", "a1", "a2"))
    apply(routes("b", "b1"))

    assert apply(routes("a", "a1")) == ["keep route a2"]
    assert apply(routes("b", "b1"), prune=True) == []
    assert apply(routes("a", "a1"), prune=True) == ["delete route a2"]
    assert route_names() == ["a1", "b1", "from-a-page"]


def test_prune_takes_dependents_first(apply):
    apply(EVERYTHING)

    assert [change.split()[0] for change in apply(EMPTY, prune=True)] == ["delete"] * 7
    assert export() == "name: main\n...\n"
    assert not Declaration.objects.exists()


def test_no_beginning_of_a_file_prunes_anything(apply):
    apply(EVERYTHING)
    lines = EVERYTHING.splitlines(keepends=True)
    outcomes = []
    for length in range(0, len(lines) - 1, 2):
        try:
            outcomes += apply("".join(lines[:length]), prune=True, dry_run=True)
        except CertdashError as error:
            outcomes.append(str(error))

    assert any("may have been cut short" in each for each in outcomes)
    assert not any(each.startswith("delete") for each in outcomes)


def test_an_entry_moves_between_files_only_when_the_first_lets_go(apply, refused):
    apply(routes("a", "shop"))

    assert "The configuration a manages this route" in refused(routes("b", "shop"))
    assert "This route is also at" in refused(routes("a", "shop"), routes("b", "shop"))
    apply(routes("a"))
    assert apply(routes("b", "shop")) == ["adopt route shop"]
    assert apply(routes("a"), prune=True) == []
    assert apply(routes("b"), routes("a", "shop"), prune=True) == ["adopt route shop"]


def test_what_others_depend_on_is_not_pruned(apply, refused):
    apply(f"name: platform{PROD}{OPS}")
    route = Route.objects.create(name="mine", cluster=Cluster.objects.get())
    route.channels.add(Channel.objects.get())

    for kept, what in ((PROD, "channel ops"), (OPS, "cluster prod")):
        message = refused(f"name: platform{kept}...", prune=True)
        assert f"The {what} cannot be deleted. It is still used by route mine" in message


def test_a_cluster_with_a_running_rotation_is_not_pruned(apply, refused, estate):
    apply(f"name: platform{PROD}")
    add_rotation(estate, Ref("Secret", "shop", "web-tls"), Ref("Job", "shop", "web"), "running")

    assert "has an unfinished rotation" in refused(EMPTY, prune=True)


def test_a_new_name_in_the_file_does_not_lose_a_cluster_s_history(apply, refused):
    apply(f"name: platform{PROD}")

    renamed = f"name: platform{PROD}...".replace("name: prod", "name: live")
    assert "To rename a cluster" in refused(renamed, prune=True)


def test_the_server_s_own_cluster_keeps_its_scope_and_is_never_pruned(apply):
    own = Cluster.objects.create(name="own", source="in-cluster", namespaces=["shop"])

    apply("name: platform\nclusters: [{name: own, needs_approval: true}]")
    assert apply(EMPTY, prune=True) == ["release cluster own"]
    own.refresh_from_db()
    assert (own.namespaces, own.needs_approval, own.source) == (["shop"], True, "in-cluster")


def test_an_edit_on_a_page_is_undone_even_if_it_was_a_new_name(apply, as_admin, valkey):
    apply(EVERYTHING)
    pk = Cluster.objects.get().pk
    assert as_admin.post(f"/clusters/{pk}/settings/", {"name": "live"}).status_code == 302
    Route.objects.update(name="other")
    Policy.objects.all().delete()

    changes = apply(EVERYTHING, prune=True)

    assert changes == ["change cluster prod", "change route shop", "create policy short"]
    assert (Cluster.objects.get(pk=pk).name, route_names()) == ("prod", ["shop"])


def test_an_edited_group_role_replaces_the_old_one_but_never_the_last_admin(apply):
    text = "name: a\ngroup_roles: [{group: team, role: %s}]\n..."
    Membership.objects.create(user=User.objects.create(username="ann"), group="team")
    apply(text % "admin")

    with pytest.raises(CertdashError, match="would leave no admin"):
        apply(text % "viewer")
    User.objects.create(username="root", is_superuser=True)
    apply(text % "viewer")
    assert [str(grant.right) for grant in Grant.objects.all()] == ["viewer in every cluster"]


def test_a_refusal_at_start_alerts_the_admins_and_keeps_the_settings(admin, tmp_path):
    file = tmp_path / "a.yaml"
    file.write_text(routes("helm", "shop"))
    apply_at_start([str(file)], prune=True)
    file.write_text(routes("helm", "other").replace("a@example.com", "nobody"))

    for _ in range(2):
        apply_at_start([str(file)], prune=True)

    notice = Notice.objects.get()
    assert notice.people == [admin.username]
    assert "'nobody' is not a mail address" in notice.body
    assert route_names() == ["shop"]
