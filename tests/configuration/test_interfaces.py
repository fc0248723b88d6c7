"""The commands, the API and the pages."""

import pytest
from django.test import Client
from django.urls import reverse

from certdash.accounts.access import Role
from certdash.accounts.models import AuditEntry, Grant
from certdash.alerts.models import Channel, Route
from certdash.cli.main import main
from certdash.inventory.models import Cluster, Policy
from certdash.rotation.models import Repository
from tests.configuration.samples import EVERYTHING, SLACK, VARIABLES

URL = "/api/v1/configuration"


@pytest.fixture
def api(make_token):
    def connect(role=Role.ADMIN, **limits):
        return Client(headers={"Authorization": f"Bearer {make_token(role, **limits)}"})

    return connect


def post(client, text, **more):
    return client.post(URL, {"configuration": text, **more}, "application/json")


def test_the_commands_apply_and_export(db, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("certdash.runtime.db.connection.open_database", lambda: None)
    file = tmp_path / "certdash.yaml"
    file.write_text(EVERYTHING)

    assert main(["apply", "-f", str(file)]) == 1
    assert "line 5: clusters[0].token: The variable PROD_TOKEN does" in capsys.readouterr().err
    with monkeypatch.context() as changed:
        for name, value in VARIABLES.items():
            changed.setenv(name, value)
        assert main(["apply", "-f", str(file), "--dry-run"]) == 0
        assert capsys.readouterr().out.endswith(
            "7 created. This was a dry run: nothing was stored.\n"
        )
        assert main(["apply", "-f", str(file)]) == 0
        assert "create channel ops\n" in capsys.readouterr().out
    assert main(["export"]) == 0
    file.write_text(capsys.readouterr().out)
    assert main(["apply", "-f", str(file), "--prune"]) == 0
    assert capsys.readouterr().out == "No setting changed.\n"


def test_the_api_applies_exports_and_prunes(api, admin):
    client = api(owner=admin)

    tried = post(client, EVERYTHING, variables=VARIABLES, dry_run=True)
    assert (tried.json()["summary"], Route.objects.count()) == ("7 created.", 0)
    done = post(client, EVERYTHING, variables=VARIABLES)
    assert done.json()["changes"] == tried.json()["changes"]
    assert AuditEntry.objects.get(action="configuration.applied").actor == admin.username
    exported = client.get(URL)
    assert "canary" not in done.text + exported.text
    assert post(client, exported.json()["configuration"]).json()["changes"] == []
    assert post(client, "{name: platform}", dryrun=True, prune=True).status_code == 422
    assert post(client, "{name: platform}", prune=True).json()["summary"] == "7 deleted."


def test_the_api_is_for_an_admin_of_everything(api):
    for client in (api(Role.OPERATOR), api(clusters=["prod"]), api(namespaces=["shop"])):
        assert client.get(URL).status_code == 403
        assert post(client, "{name: a}", dry_run=True).status_code == 403


def test_the_api_never_reads_the_server_s_variables_or_files(api, monkeypatch, tmp_path):
    monkeypatch.setenv("SLACK_URL", SLACK)
    (tmp_path / "url").write_text(SLACK)

    for reference in ("env: SLACK_URL", f"file: {tmp_path / 'url'}", f"file: {tmp_path / 'no'}"):
        answer = post(api(), f"name: a\nchannels: [{{name: ops, url: {{{reference}}}}}]")
        assert answer.status_code == 422
        assert "is not in the request" in answer.json()["detail"]
    assert not Channel.objects.exists()


def test_the_pages_mark_what_a_file_manages(apply, as_admin):
    def page(name, model=None):
        return as_admin.get(reverse(name, args=[model.objects.get().pk] if model else [])).text

    apply(EVERYTHING)
    lists = ["clusters:list", "alerts:policies", "inventory:endpoints", "rotation:repositories"]
    forms = {"alerts:route": Route, "alerts:channel": Channel, "alerts:policy": Policy}
    forms |= {"rotation:repository": Repository, "clusters:edit": Cluster}

    for name, model in forms.items():
        assert "undone when that file is next applied" in page(name, model)
    Route.objects.create(name="from-a-page")
    Grant.objects.create(group="from-a-page")
    for name, marks in (dict.fromkeys([*lists, "groups"], 1) | {"alerts:routes": 2}).items():
        assert page(name).count("Managed by file: platform") == marks
    apply("name: platform")
    assert "Dropped from file: platform" in page("alerts:policies")
    assert "will be deleted when" in page("alerts:policy", Policy)
