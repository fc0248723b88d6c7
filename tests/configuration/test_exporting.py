import json
import random

import jsonschema_rs
import pytest
import yaml

from certdash.alerts.models import Channel, Route
from certdash.configuration.exporting import export
from certdash.configuration.models import Declaration
from certdash.configuration.schema import published_schema
from certdash.inventory.models import Cluster
from certdash.rotation.models import Repository
from tests.configuration.published import SCHEMA
from tests.configuration.samples import EVERYTHING, SLACK

NAMES = ["no", "y", "010", "1e3", "null", "~", "a: b", "# c", "- d", "'", '"', "<<", "...", "*e"]
NAMES += [
    "ops-a",
    "ops a",
    "Ops-A",
    "Zürich",
    "東京",
    "😀",
    r"\ud83d\ude00",
    "a\nb",
    "a\x85b",
    "a\u2028b",
    "a\x1bb",
]


def random_file(chance):
    def some(items, least=0):
        return chance.sample(items, chance.randint(least, min(3, len(items))))

    def entry(required, **optional):
        return required | {k: v for k, v in optional.items() if chance.random() < 0.5}

    def scope():
        return {"cluster": chance.choice(clusters), "namespaces": some(["010", "no", "team-*"])}

    def flag():
        return chance.random() < 0.5

    clusters, channels = some(["no", "1.10", "arn:aws/x@y", "prod"], 1), some(NAMES, 1)
    login = {"server": "https://127.0.0.1:1", "token": {"env": "PROD_TOKEN"}}
    addresses = [
        "tls://db:5432",
        "db:25",
        "[::1]:8443",
        "smtp://Mail.Example.com:2525",
        "bücher.de",
    ]
    return {
        "name": "main",
        "clusters": [
            entry({"name": name, **login}, needs_approval=flag(), namespaces=some(["on", "1"]))
            for name in clusters
        ],
        "channels": [{"name": name, "url": {"env": "SLACK_URL"}} for name in channels],
        "routes": [
            entry(
                {"name": name, "channels": some(channels, 1)},
                **scope(),
                enabled=flag(),
                digest=flag(),
                labels="a in (b, c),!d",
                level=chance.choice(["critical", "warning"]),
                thresholds=some([0, 7, 3650]),
                addresses=some(["A <a@b.c>", "*@bücher.de"]),
            )
            for name in some(NAMES)
        ],
        "policies": [
            entry(
                {"name": name, "annotated_objects": ["*"], "used_by": "deployment/a,Rollout/b"}
                | {"window_days": some(["mon", "fri", "sun"], 1)},
                **scope(),
                effect=chance.choice(["disabled", "remediate", "restart"]),
                allowed_issuers=some(NAMES),
                never_rotate=flag(),
                renews_at_days=chance.choice([14, 0.5]),
                min_rsa_bits=3072,
                window_start=chance.choice(["00:00", "23:59:30", "12:30"]),
                window_zone="Europe/Oslo",
            )
            for name in some(NAMES)
        ],
        "endpoints": [
            entry({"address": each, "cluster": clusters[0]}, server_name="SNI", namespace="no")
            for each in some(addresses)
        ],
        "repositories": [
            entry(
                {"name": name, "provider": "gitea", "url": "https://git.example.com/a/b/"}
                | {"token": {"env": "GIT_TOKEN"}, "cluster": clusters[0]},
                branch="1.10",
                path="/apps/./prod/",
            )
            for name in some(["no", "010", "A_b"])
        ],
        "group_roles": [
            entry(
                {"group": name, "role": chance.choice(["viewer", "admin"])},
                clusters=some([*clusters, "a b"]),
                namespaces=some(["no", "team-*"]),
            )
            for name in some(NAMES)
        ],
    }


@pytest.mark.parametrize("seed", range(8))
def test_an_export_changes_nothing_here_and_makes_the_same_settings_elsewhere(apply, stored, seed):
    document, schema = (
        random_file(random.Random(seed)),
        jsonschema_rs.validator_for(published_schema()),
    )
    schema.validate(document)
    apply(json.dumps(document))
    exported, before = export(), stored()
    schema.validate(parsed := yaml.safe_load(exported))

    assert "canary" not in exported
    assert apply(exported, variables={}, prune=True) == []
    assert stored() == before

    login = {"clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}]}
    login |= {"users": [{"name": "c", "user": {"token": "t"}}], "current-context": "c"}
    login |= {"contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]}
    variables = {each["kubeconfig"]["env"]: json.dumps(login) for each in parsed["clusters"]}
    variables |= {each["url"]["env"]: SLACK for each in parsed["channels"]}
    variables |= {each["token"]["env"]: "t" for each in parsed.get("repositories", [])}
    assert len(variables) == sum(len(document[k]) for k in ("clusters", "channels", "repositories"))
    apply("{name: main}", prune=True)
    apply(exported, variables=variables)
    assert export() == exported


def test_an_export_keeps_what_pages_and_other_files_made(apply, stored, estate):
    apply(EVERYTHING)
    Channel.objects.create(name="erased")
    Route.objects.create(name="lost its channel")
    Cluster.objects.create(name="a context's name", kubeconfig="/somewhere")
    Declaration.objects.exclude(repository=None).delete()
    Repository.objects.update(ca_certificate=estate.web.parsed.pem.decode())
    before = stored()

    changes = apply(export(), variables={}, prune=True)

    assert {change.split()[0] for change in changes} == {"adopt"}
    assert Declaration.objects.get(route__name="shop").configuration == "platform"
    bookkeeping = {"Declaration": None, "AuditEntry": None}
    assert stored() | bookkeeping == before | bookkeeping


def test_the_published_schema_is_current():
    advice = "run python -m tests.configuration.published"
    assert json.loads(SCHEMA.read_text()) == published_schema(), advice
