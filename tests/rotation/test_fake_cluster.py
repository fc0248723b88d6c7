"""The in-memory cluster answers the runner's kinds of request as the real API server does."""

import pytest

from certdash.discovery.resources import path_of
from certdash.discovery.snapshot import Ref
from certdash.kube.client import connect
from certdash.kube.errors import Conflict
from certdash.kube.targets import Target
from certdash.lab import manifests
from certdash.rotation.actions.objects import unless_changed
from tests.rotation.fake_cluster import FakeClient, FakeClock, FakeCluster


@pytest.fixture(params=["real", "fake"])
def api(request, lab):
    if request.param == "fake":
        fake = FakeCluster(FakeClock())
        yield fake, FakeClient(fake)
    else:
        client = connect(Target(str(lab.kubeconfig)))
        yield lab, client
        client.close()


def test_patches_dry_runs_and_conflicts(api, namespace):
    (cluster, client), path = api, path_of(Ref("ConfigMap", namespace, "a"))
    first = cluster.create(manifests.config_map(namespace, "a", {"x": "1", "y": "2"}))
    patch = unless_changed(first) | {"data": {"x": None, "z": "3"}}

    assert client.patch(path, patch, dry_run=True)["data"] == {"y": "2", "z": "3"}
    assert client.patch(path, {"data": {"x": "1"}}) == client.get(path) == first
    second = client.patch(path, patch)
    with pytest.raises(Conflict):
        client.patch(path, patch)
    with pytest.raises(Conflict):
        client.delete(path, {"preconditions": unless_changed(first)["metadata"]})
    with pytest.raises(Conflict):
        client.create(path.removesuffix("/a"), manifests.config_map(namespace, "a", {}))
    client.delete(path, {"preconditions": unless_changed(second)["metadata"]})
    assert client.find(path) is None
