import queue
import threading
from contextlib import ExitStack

import pytest

from certdash.kube import watching
from certdash.kube.client import connect
from certdash.kube.errors import Forbidden
from certdash.kube.targets import Target
from certdash.lab.manifests import config_map, workload
from tests.discovery.builders import custom, leaf, location, routes, tls_secret
from tests.discovery.test_reading import rules

GONE = b'{"type": "ERROR", "object": {"kind": "Status", "code": 410, "status": "Failure"}}'


class Following:
    """`follow_cluster` on a thread of its own."""

    def __init__(self, client, *namespaces):
        self.client, self.namespaces = client, namespaces
        self.stop, self.results, self.seen = threading.Event(), queue.Queue(), []
        self.thread = threading.Thread(target=self.run, daemon=True)

    def run(self):
        try:
            for _, watched in watching.follow_cluster(self.client, self.namespaces, self.stop):
                self.results.put(watched.snapshot)
        except Exception as error:
            self.results.put(error)

    def until(self, condition):
        while True:
            result = self.results.get(timeout=60)
            if isinstance(result, Exception):
                raise result
            self.seen.append(result)
            if condition(result):
                return result

    def end(self):
        self.stop.set()
        self.thread.join(60)
        assert not self.thread.is_alive()


@pytest.fixture
def follow(lab, namespace, wait_for):
    wait_for(lambda: lab.find("ConfigMap", namespace, "kube-root-ca.crt"), "the root CA")
    with ExitStack() as stack:

        def start(client=None):
            following = Following(client or connect(Target(str(lab.kubeconfig))), namespace)
            following.thread.start()
            stack.callback(following.end)
            following.until(lambda snapshot: True)
            return following

        yield start


def held(snapshot):
    return {each.ref.name: each for each in snapshot.locations if each.key == "tls.crt"}


def test_changes_show_as_a_scan_would_see_them(lab, namespace, follow, scan):
    following = follow()
    lab.create(tls_secret(namespace))
    following.until(held)
    lab.create(workload(namespace, "web", {"web-tls": "/tls"}))
    lab.wait_for_rollout(namespace, "web")
    scanned = scan(namespace)
    following.until(lambda snapshot: snapshot == scanned)

    # With a label in the same write, a scan alone could not tell when the certificate changed.
    renewed = leaf("renewed.example.com")
    change = {"data": renewed.secret_data(), "metadata": {"labels": {"a": "b"}}}
    lab.patch("Secret", namespace, "web-tls", change)
    changed = location(following.until(lambda s: location(s).certificates == (renewed.parsed,)))
    assert changed.changed_after == changed.changed_before

    lab.delete("Secret", namespace, "web-tls")
    assert following.until(lambda snapshot: not held(snapshot)).broken_references


def test_changes_that_touch_no_certificate_yield_nothing(
    lab, namespace, follow, wait_for, monkeypatch
):
    lab.create(tls_secret(namespace))
    rounds, real = [], watching.ClusterReader.snapshot
    monkeypatch.setattr(
        watching.ClusterReader, "snapshot", lambda self: rounds.append(1) or real(self)
    )
    following = follow()
    lab.patch("Secret", namespace, "web-tls", {"metadata": {"annotations": {"a": "b"}}}, "other")
    lab.create(config_map(namespace, "settings", {"a": "b"}))
    wait_for(lambda: len(rounds) > 1, "the noise to be looked at")
    lab.create(tls_secret(namespace, "marker"))
    following.until(lambda snapshot: "marker" in held(snapshot))
    assert len(following.seen) == 2


def test_a_watch_that_has_expired_lists_again(lab, namespace, follow, monkeypatch):
    lab.create(tls_secret(namespace, "old"))
    client = connect(Target(str(lab.kubeconfig)))
    real, changed, expiries = client.watch, threading.Event(), [GONE]

    def watch(path, version, **query):
        if path.endswith("/secrets") and expiries:
            changed.wait(60)
            return iter([expiries.pop()])
        return real(path, version, **query)

    monkeypatch.setattr(client, "watch", watch)
    following = follow(client)
    lab.delete("Secret", namespace, "old")
    lab.create(tls_secret(namespace, "missed"))
    changed.set()
    following.until(lambda snapshot: set(held(snapshot)) == {"missed"})
    lab.create(tls_secret(namespace, "later"))
    following.until(lambda snapshot: "later" in held(snapshot))


def test_a_watch_resumes_from_its_bookmark_without_listing(
    lab, namespace, follow, monkeypatch, wait_for
):
    client = connect(Target(str(lab.kubeconfig)))
    real, versions, marks = client.watch, [], []

    def watch(path, version, **query):
        if not path.endswith("/secrets"):
            return real(path, version, **query)
        versions.append(version)
        if marks:
            return real(path, version, **query)
        marks.append(lab.create(config_map(namespace, "a", {}))["metadata"]["resourceVersion"])
        subject = f'{{"metadata": {{"resourceVersion": "{marks[0]}"}}}}'
        return iter([f'{{"type": "BOOKMARK", "object": {subject}}}'.encode()])

    monkeypatch.setattr(client, "watch", watch)
    following = follow(client)
    wait_for(lambda: len(versions) == 2, "the second watch")
    assert versions[0] != versions[1] == marks[0]
    lab.create(tls_secret(namespace))
    following.until(held)


def test_a_kind_that_is_installed_meanwhile_is_followed(lab, namespace, follow):
    lab.create(tls_secret(namespace))
    following = follow()
    lab.define("traefik.io/v1alpha1", "TLSStore")
    spec = {"defaultCertificate": {"secretName": "web-tls"}}
    lab.create(custom("traefik.io/v1alpha1", "TLSStore", namespace, "default", spec))
    following.until(lambda snapshot: routes(location(snapshot)))
    lab.delete("CustomResourceDefinition", "", "tlsstores.traefik.io")
    assert following.until(lambda snapshot: not routes(location(snapshot))).gaps == ()


def test_without_the_right_to_watch_it_ends_and_does_not_go_stale(lab, follow):
    following = follow(connect(Target(str(lab.limited_kubeconfig(rules())))))
    with pytest.raises(Forbidden, match="watch"):
        following.until(lambda snapshot: False)


def test_a_kind_that_cannot_be_watched_is_listed_for_each_snapshot(lab, namespace, follow):
    watchable = [rule | {"verbs": ["watch"]} for rule in rules("Deployment")]
    following = follow(connect(Target(str(lab.limited_kubeconfig(rules() + watchable)))))
    lab.create(workload(namespace, "web", {"web-tls": "/tls"}, replicas=0))
    lab.create(tls_secret(namespace))
    snapshot = following.until(lambda snapshot: held(snapshot) and routes(location(snapshot)))
    assert snapshot.gaps == ()
