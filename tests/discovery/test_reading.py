"""Listing a real cluster with limited rights, and through a server's faults."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from certdash.discovery.resources import RESOURCES
from certdash.errors import UsageError
from certdash.kube import reading
from certdash.kube.client import connect
from certdash.kube.errors import Expired, Forbidden, Unreachable
from certdash.kube.targets import Target
from certdash.lab.manifests import ingress, secret, workload
from tests.discovery.builders import ca, location, routes, tls_secret


def rules(*without):
    return [
        {"apiGroups": [each.group], "resources": [each.plural], "verbs": ["list"]}
        for each in RESOURCES
        if each.kind not in without
    ]


@pytest.fixture
def client(lab):
    with closing(connect(Target(str(lab.kubeconfig)))) as connected:
        yield connected


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(reading, "RESOURCES", [replace(each, page_size=2) for each in RESOURCES])


def names(snapshot):
    return {held.ref.name for held in snapshot.locations if held.ref.kind == "Secret"}


def test_helm_releases_stay_on_the_server_and_all_pages_are_read(
    lab, namespace, client, monkeypatch, small_pages
):
    lab.create(secret(namespace, "release", {"release": ca().pem}) | {"type": "helm.sh/release.v1"})
    for name in "abcde":
        lab.create(tls_secret(namespace, name))
    pages, real = [], client.pages

    def recorded(path, **query):
        for page in real(path, **query):
            pages.extend([page] * path.endswith("/secrets"))
            yield page

    monkeypatch.setattr(client, "pages", recorded)
    assert names(reading.read_cluster(client, [namespace])) == set("abcde")
    assert len(pages) >= 3
    assert not any(b"helm.sh" in page for page in pages)


def test_a_forbidden_kind_is_a_gap_and_one_that_is_not_installed_is_not(lab, namespace, scan):
    lab.create(tls_secret(namespace))
    lab.create(workload(namespace, "web", {"web-tls": "/tls"}))
    # No test installs this kind, and without the right to list it the server would answer 403.
    kubeconfig = lab.limited_kubeconfig(rules("Ingress", "ServersTransportTCP"))
    snapshot = scan(namespace, kubeconfig=kubeconfig)
    (gap,) = snapshot.gaps
    assert (gap.kind, gap.namespace, gap.minor) == ("Ingress", namespace, False)
    assert "403" in gap.reason
    assert routes(location(snapshot)) == {(f"Deployment {namespace}/web", "volume")}


def test_rights_in_some_namespaces_are_enough(lab, new_namespace, scan):
    mine, theirs = new_namespace(), new_namespace()
    lab.create(tls_secret(mine, "mine"))
    lab.create(tls_secret(theirs, "theirs"))
    annotations = {"nginx.ingress.kubernetes.io/auth-tls-secret": f"{theirs}/theirs"}
    lab.create(ingress(mine, "web", "web.example.com", "mine", annotations=annotations))
    kubeconfig = lab.limited_kubeconfig(rules(), [mine])

    snapshot = scan(mine, kubeconfig=kubeconfig)
    assert (names(snapshot), snapshot.broken_references) == ({"mine"}, ())
    assert {gap.minor for gap in snapshot.gaps} == {True}

    snapshot = scan(mine, theirs, kubeconfig=kubeconfig)
    assert (names(snapshot), snapshot.broken_references) == ({"mine"}, ())
    assert {gap.namespace for gap in snapshot.gaps if not gap.minor} == {theirs}

    with pytest.raises(Forbidden, match="secrets"):
        scan(kubeconfig=kubeconfig)

    config = json.loads(kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = mine
    kubeconfig.write_text(json.dumps(config))
    snapshot = scan(kubeconfig=kubeconfig)
    assert routes(location(snapshot, "mine")) == {(f"Ingress {mine}/web", "ingress-tls")}
    assert [gap.readable_in for gap in snapshot.gaps if gap.kind == "Secret"] == [(mine,)]


def test_a_misspelt_namespace_is_not_a_healthy_one(scan):
    (gap,) = scan("no-such-namespace").gaps
    assert "no namespace no-such-namespace" in gap.reason
    with pytest.raises(UsageError, match="not a valid namespace"):
        scan("../secrets")


def test_a_namespace_names_its_contact(new_namespace, scan):
    namespace = new_namespace(annotations={"certdash.io/contact": "shop@example.com"})
    assert scan(namespace).contacts[namespace] == "shop@example.com"


def break_secrets(client, monkeypatch, *faults):
    """Each list of Secrets meets the next of the faults after its first page."""
    real, waiting = client.pages, list(faults)

    def pages(path, **query):
        for page in real(path, **query):
            yield page
            if waiting and path.endswith("/secrets"):
                yield waiting.pop(0)()

    monkeypatch.setattr(client, "pages", pages)


def expire():
    raise Expired("Cluster lab no longer has that version (HTTP 410).", 410)


def hang():
    raise Unreachable("Cluster lab cannot be reached: it did not answer in time.")


def test_an_expired_continue_token_starts_the_list_over(
    lab, namespace, client, monkeypatch, small_pages
):
    for name in "abc":
        lab.create(tls_secret(namespace, name))

    def delete_and_expire():
        lab.delete("Secret", namespace, "a")
        expire()

    break_secrets(client, monkeypatch, delete_and_expire)
    snapshot = reading.read_cluster(client, [namespace])
    assert (names(snapshot), snapshot.gaps) == ({"b", "c"}, ())


@pytest.mark.parametrize(
    ("faults", "reason"),
    [([expire] * 3, "410"), ([hang], "in time"), ([lambda: b'{"kind": "Status"}'], "list")],
)
def test_a_list_that_cannot_be_finished_is_a_gap(
    lab, namespace, client, monkeypatch, faults, reason
):
    lab.create(ingress(namespace, "web", "web.example.com", "on-a-later-page"))
    break_secrets(client, monkeypatch, *faults)
    snapshot = reading.read_cluster(client, [namespace])
    assert [(gap.kind, reason in gap.reason) for gap in snapshot.gaps] == [("Secret", True)]
    assert snapshot.broken_references == ()
