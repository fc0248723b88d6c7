"""The chart's rules and dashboard, run by a real promtool on what /metrics really says."""

import datetime as dt
import json
import subprocess

import pytest
from django.utils import timezone

from certdash.alerts import snoozing
from certdash.discovery.snapshot import Declared, Location, Ref, Snapshot
from certdash.inventory.models import Cluster, Finding
from tests import certs, debian
from tests.deploy.chart import render
from tests.fixtures.estate import deployment, pair, stored

WHERE = {"cluster": "prod", "namespace": "shop"}
SECRET = {**WHERE, "kind": "Secret", "key": "tls.crt"}
EXPIRED = {**SECRET, "name": "expired", "code": "expired", "severity": "critical"}
DUE = {**WHERE, "kind": "ConfigMap", "name": "due", "key": "ca.crt"}
EXPIRING = {**DUE, "code": "expiring", "severity": "warning"}
MISMATCH = {**SECRET, "name": "wrong-key", "code": "key-mismatch", "severity": "critical"}


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    values = {"rules": True, "dashboard": True, "tokenSecret": "token", "job": "certs"}
    objects = render(tmp_path_factory.mktemp("helm"), monitoring=values)
    [shown] = (each for each in objects if "grafana_dashboard" in each["metadata"]["labels"])
    dashboard = json.loads(shown["data"]["certdash.json"])
    return {each["kind"]: each for each in objects} | {"dashboard": dashboard}


@pytest.fixture
def shop(db):
    """Three faults, and three expired certificates that call for no alert."""
    made = {
        "expired": certs.issue("old", -1),
        "due": certs.authority("Due CA", days=20),
        "wrong-key": certs.issue("fine", 200),
    }
    superseded = certs.authority("CA", days=-5).parsed, certs.authority("CA", days=900).parsed
    used = {"consumers": (deployment("shop", "web"),)}
    locations = (
        pair("shop", "expired", made["expired"], *used["consumers"]),
        Location(Ref("ConfigMap", "shop", "due"), "ca.crt", (made["due"].parsed,), **used),
        pair("shop", "wrong-key", made["wrong-key"], *used["consumers"], key_state="mismatch"),
        Location(Ref("ConfigMap", "shop", "superseded"), "ca.crt", superseded, **used),
        pair("shop", "ignored", made["expired"], declared=Declared(ignored="a test fixture")),
        pair("shop", "snoozed", made["expired"]),
    )
    stored(Snapshot("prod", locations), scan_outcome="complete")
    tomorrow = timezone.now() + dt.timedelta(days=1)
    snoozing.write(list(Finding.objects.filter(name="snoozed")), snoozed_until=tomorrow)
    return {name: each.parsed.not_after for name, each in made.items()}


@pytest.fixture
def promtool(chart, client, make_token, tmp_path):
    """Checks alerts and queries after 15 minutes of scraping two replicas."""
    (tmp_path / "rules.json").write_text(json.dumps(chart["PrometheusRule"]["spec"]))
    token = {"Authorization": f"Bearer {make_token(purpose='metrics')}"}

    def check(alerts, queries=(), is_up=True):
        text = b"".join(client.get("/metrics", headers=token).streaming_content).decode()
        samples = [line.rpartition("} ") for line in text.splitlines() if line[0] != "#"]
        series = [
            {"series": f'{name},job="certs",pod="{pod}"}}', "values": f"{value}+0x15"}
            for name, _, value in (samples if is_up else ())
            for pod in "ab"
        ]
        names = [rule["alert"] for rule in chart["PrometheusRule"]["spec"]["groups"][0]["rules"]]
        assert set(alerts) <= set(names)
        test = {
            "interval": "1m",
            "input_series": series,
            "alert_rule_test": [
                {"eval_time": "15m", "alertname": name, "exp_alerts": alerts.get(name, [])}
                for name in names
            ],
            "promql_expr_test": [
                {"eval_time": "15m", "expr": expr, "exp_samples": found} for expr, found in queries
            ],
        }
        file = tmp_path / "test.json"
        file.write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
        command = [debian.promtool(), "test", "rules", file]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return check


def alert(labels, summary, description):
    annotations = {"summary": summary, "description": description}
    return {"exp_labels": labels, "exp_annotations": annotations}


def fixed_text(chart, name):
    [group] = chart["PrometheusRule"]["spec"]["groups"]
    return next(rule["annotations"] for rule in group["rules"] if rule["alert"] == name)


def sample(value, **labels):
    written = ",".join(f'{name}="{text}"' for name, text in labels.items())
    return {"labels": f"{{{written}}}", "value": value}


def queries_of(chart):
    return {
        panel["title"]: target["expr"].replace("$cluster", ".*").replace("$namespace", ".*")
        for panel in chart["dashboard"]["panels"]
        for target in panel["targets"]
    }


def test_alerts_and_panels_agree_with_the_findings(shop, chart, promtool):
    def expiry(labels):
        summary = "{code}: {kind} shop/{name}, key {key}, in cluster prod".format(**labels)
        when = f"{shop[labels['name']]:%Y-%m-%d %H:%M:%S} +0000 UTC"
        advice = "The Findings page of certdash says what to do."
        return alert(labels, summary, f"Its deadline is {when}. {advice}")

    def milliseconds(name):
        return shop[name].timestamp() * 1000

    summary = "key-mismatch: Secret shop/wrong-key, key tls.crt, in cluster prod"
    alerts = {
        "CertdashExpiry": [expiry(EXPIRED), expiry(EXPIRING)],
        "CertdashFinding": [
            alert(MISMATCH, summary, fixed_text(chart, "CertdashFinding")["description"])
        ],
    }
    queries = queries_of(chart)
    queries["Last scans"] += " < bool 600"
    queries["Next manual renewals"] = f"count by (name) ({queries['Next manual renewals']})"
    manual = ("expired", "due", "wrong-key", "snoozed", "superseded")
    panels = {
        "Critical findings": [sample(2)],
        "Warnings": [sample(1)],
        "Expiry unknown": [sample(0)],
        "Clusters not fully scanned": [sample(0)],
        "Findings with a deadline": [
            sample(milliseconds("expired"), **EXPIRED),
            sample(milliseconds("due"), **EXPIRING),
        ],
        "Other findings": [sample(1, **MISMATCH)],
        "Next manual renewals": [sample(1, name=name) for name in manual],
        "Findings over time": [sample(2, severity="critical"), sample(1, severity="warning")],
        "Last scans": [sample(1, cluster="prod")],
    }
    promtool(alerts, [(expr, panels[title]) for title, expr in queries.items()])


def test_a_stale_or_absent_certdash_alerts_and_shows_no_zero(db, chart, promtool):
    stored(Snapshot("prod"), scan_outcome="complete")
    queries = queries_of(chart)
    promtool({}, [(queries["Critical findings"], [sample(0)])])

    Cluster.objects.update(last_good_scan_at=timezone.now() - dt.timedelta(hours=1))
    text = fixed_text(chart, "CertdashScanOverdue")
    text = text | {"summary": "certdash has missed three scans of cluster prod"}
    overdue = alert({"cluster": "prod", "severity": "critical"}, **text)
    unscanned = queries["Clusters not fully scanned"], [sample(1)]
    promtool({"CertdashScanOverdue": [overdue]}, [unscanned])

    absent = alert({"job": "certs", "severity": "critical"}, **fixed_text(chart, "CertdashAbsent"))
    promtool({"CertdashAbsent": [absent]}, [(expr, []) for expr in queries.values()], is_up=False)


def test_the_monitor_scrapes_the_service_under_the_rules_job(chart):
    monitor, service = chart["ServiceMonitor"]["spec"], chart["Service"]
    [endpoint] = monitor["endpoints"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert endpoint["relabelings"][0]["replacement"] == "certs"
