"""tests/e2e/test_faults.py runs these services' commands."""

import re

from tests.deploy.compose import resolved_services
from tests.fixtures.commands import ROOT


def test_it_is_valid_with_no_settings_and_mailpit_is_optional(tmp_path):
    needed = {"web", "worker", "scheduler", "watch", "postgresql", "valkey"}

    assert resolved_services(tmp_path, {}).keys() == needed
    assert resolved_services(tmp_path, {}, "--profile=mailpit").keys() == {*needed, "mailpit"}


def test_only_loopback_ports_are_published_and_the_stores_have_no_network(tmp_path):
    services = resolved_services(tmp_path, {}, "--profile=mailpit")

    assert {port["host_ip"] for s in services.values() for port in s.get("ports", [])} == {
        "127.0.0.1"
    }
    assert services["postgresql"]["network_mode"] == services["valkey"]["network_mode"] == "none"


def test_settings_reach_every_process(tmp_path):
    settings = {"CERTDASH_URL": "https://certs.example.com", "CERTDASH_SCAN_SECONDS": "60"}
    services = resolved_services(tmp_path, settings)

    for name in ("web", "worker", "scheduler", "watch"):
        assert settings.items() <= services[name]["environment"].items()
        assert services[name]["read_only"]


def test_the_manuals_override_gives_the_kubeconfig_to_those_that_reach_a_cluster(tmp_path):
    (override,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.S)
    (tmp_path / "docker-compose.override.yml").write_text(override)
    services = resolved_services(tmp_path, {})

    kubeconfig = services["web"]["command"][-1]
    for name in ("web", "worker", "watch"):
        assert {kubeconfig, "/data"} <= {volume["target"] for volume in services[name]["volumes"]}
