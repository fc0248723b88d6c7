"""tests/deploy/test_chart_installed.py starts a pod that applies its values."""

import json

import yaml

from certdash.configuration.schema import published_schema
from tests.configuration.published import CHART_SCHEMA
from tests.configuration.samples import EVERYTHING, SLACK
from tests.deploy.chart import CHART, helm, render


def rendered(folder, **values):
    by_kind = {body["kind"]: body for body in render(folder, **values)}
    return by_kind["ConfigMap"]["data"]["configuration.json"], by_kind["Deployment"]["spec"][
        "template"
    ]


def test_the_values_take_the_same_yaml_and_an_upgrade_applies_it(apply, tmp_path):
    values = yaml.safe_load(EVERYTHING.replace("12:30", "'12:30'")) | {"name": "helm"}
    full, first = rendered(tmp_path, configuration=values)
    empty, second = rendered(tmp_path, pruneConfiguration=True)

    assert len(apply(full)) == 7
    assert apply(EVERYTHING.replace("platform", "helm")) == []
    assert first["metadata"]["annotations"] != second["metadata"]["annotations"]
    assert ["--prune" in json.dumps(pod) for pod in (first, second)] == [False, True]
    assert [change.split()[0] for change in apply(empty, prune=True)] == ["delete"] * 7


def test_helm_refuses_a_literal_credential_before_it_reaches_a_config_map(tmp_path):
    values = {"configuration": {"channels": [{"name": "ops", "url": SLACK}]}}

    done = helm(tmp_path, "template", "certdash", CHART, values=values)

    assert done.returncode != 0
    assert "channels" in done.stderr
    assert "canary" not in done.stdout + done.stderr


def test_the_chart_s_copy_of_the_schema_is_current():
    copy = json.loads(CHART_SCHEMA.read_text())["properties"]["configuration"]
    current = published_schema()

    assert copy | {"$schema": current["$schema"]} == current, (
        "run python -m tests.configuration.published"
    )
