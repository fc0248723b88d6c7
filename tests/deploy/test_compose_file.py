"""tests/e2e/test_faults.py runs these services' commands."""

from tests.deploy.compose import resolved_services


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
