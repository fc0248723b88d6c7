"""How pods use Secrets and ConfigMaps, and whose pods they are."""

import pytest

from certdash.discovery.snapshot import Gap, Ref
from certdash.lab.manifests import config_map, manifest, pod_template, secret, workload
from tests.discovery.builders import (
    ca,
    controlled_by,
    custom,
    location,
    routes,
    running_pod,
    snapshot_of,
    tls_secret,
)

WHOLE = {"secret": {"secretName": "web-tls"}}
MOUNTING = pod_template("web", {"web-tls": "/etc/tls"})
BOTH = {"tls.crt", "ca.crt"}


def items(**paths):
    return [{"key": key.replace("_", "."), "path": path} for key, path in paths.items()]


def spec(volume=None, container=None, **mount):
    container = {"name": "app", "image": "images.invalid/app", **(container or {})}
    if not volume:
        return {"containers": [container]}
    container["volumeMounts"] = [{"name": "v", "mountPath": "/mnt", **mount}]
    return {"containers": [container], "volumes": [{"name": "v", **volume}]}


def variable(key, name="web-tls", **more):
    return {"name": "V", "valueFrom": {"secretKeyRef": {"name": name, "key": key, **more}}}


ONLY_CA = {"secret": {"secretName": "web-tls", "items": items(ca_crt="ca.pem")}}
RENAMED = {"secret": {"secretName": "web-tls", "items": items(ca_crt="ca/a", tls_crt="cat")}}
PROJECTED = {
    "projected": {"sources": [{"secret": {"name": "web-tls", "items": items(tls_crt="c")}}]}
}
CSI = {"csi": {"driver": "csi.example.com", "nodePublishSecretRef": {"name": "web-tls"}}}
FLEX = {"flexVolume": {"driver": "example/flex", "secretRef": {"name": "web-tls"}}}
WAYS = {
    "volume": (spec(WHOLE), BOTH, "volume", "file"),
    "items": (spec(ONLY_CA), {"ca.crt"}, "volume", "file"),
    "sub-path": (spec(WHOLE, subPath="tls.crt"), {"tls.crt"}, "volume", "start"),
    "sub-path-folder": (spec(RENAMED, subPath="ca"), {"ca.crt"}, "volume", "start"),
    "sub-path-expression": (spec(WHOLE, subPathExpr="$(FILE)"), BOTH, "volume", "start"),
    "projected": (spec(PROJECTED), {"tls.crt"}, "projected", "file"),
    "csi": (spec(CSI), BOTH, "csi", "file"),
    "flex": (spec(FLEX), BOTH, "storage", "file"),
    "env": (spec(container={"env": [variable("ca.crt")]}), {"ca.crt"}, "env", "start"),
    "env-private-key": (
        spec(container={"env": [variable("tls.key")]}),
        {"tls.crt"},
        "env",
        "start",
    ),
    "env-from": (
        spec(container={"envFrom": [{"secretRef": {"name": "web-tls"}}]}),
        BOTH,
        "envFrom",
        "start",
    ),
}


def test_each_way_of_using_a_secret_on_a_real_cluster(lab, namespace, scan):
    lab.create(tls_secret(namespace))
    for name, (pod_spec, *_) in WAYS.items():
        lab.create(manifest("Pod", namespace, name, {"spec": pod_spec}))
    found = {
        (consumer.ref.name, held.key, consumer.via, consumer.update_mode, consumer.mount_path)
        for held in scan(namespace).locations
        for consumer in held.consumers
        if consumer.container == "app"
    }
    assert found == {
        (name, key, via, update_mode, "/mnt" if "volumes" in pod_spec else "")
        for name, (pod_spec, keys, via, update_mode) in WAYS.items()
        for key in keys
    }


def test_pods_roll_up_to_each_kind_of_controller(lab, namespace, scan, wait_for):
    lab.create(tls_secret(namespace))
    kinds = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
    for kind in kinds:
        lab.create(
            workload(namespace, kind.lower(), {"web-tls": "/etc/tls"}, kind=kind, replicas=1)
        )
    once = {"template": {"spec": MOUNTING["spec"] | {"restartPolicy": "Never"}}, "suspend": True}
    lab.create(manifest("Job", namespace, "job", {"spec": once}))
    nightly = {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": once}}
    lab.create(manifest("CronJob", namespace, "cronjob", {"spec": nightly}))

    def pod_counts():
        return {c.ref.kind: len(c.pods) for c in location(scan(namespace)).consumers}

    wait_for(lambda: pod_counts() == dict.fromkeys(kinds, 1) | {"Job": 0, "CronJob": 0}, "pods")


def test_config_maps_are_used_in_the_same_ways():
    taken = {
        "env": [{"valueFrom": {"configMapKeyRef": {"name": "roots", "key": "ca.crt"}}}],
        "envFrom": [{"configMapRef": {"name": "roots"}}],
    }
    pod = running_pod(
        "p", spec({"projected": {"sources": [{"configMap": {"name": "roots"}}]}}, taken)
    )
    snapshot = snapshot_of(config_map("shop", "roots", {"ca.crt": ca().pem}), pod)
    assert {c.via for c in location(snapshot, "roots", "ca.crt").consumers} == {
        "env",
        "envFrom",
        "projected",
    }


def test_an_init_container_that_alone_mounts_a_volume_reads_it_once():
    pod_spec = spec(WHOLE)
    pod_spec["initContainers"], pod_spec["containers"] = pod_spec["containers"], [{"name": "main"}]
    (consumer,) = location(snapshot_of(tls_secret(), running_pod("p", pod_spec))).consumers
    assert consumer.update_mode == "start"


def test_each_container_that_shares_a_mount_has_its_own_start():
    pod_spec = spec(WHOLE)
    app = pod_spec["containers"][0]
    pod_spec["initContainers"] = [
        app | {"name": "init"},
        app | {"name": "side", "restartPolicy": "Always"},
    ]
    pod = running_pod("p", pod_spec, "2030-01-03T00:00:00Z")
    pod["status"]["initContainerStatuses"] = [
        {"name": "init", "state": {"terminated": {"startedAt": "2030-01-01T00:00:00Z"}}},
        {"name": "side", "state": {"waiting": {"reason": "CrashLoopBackOff"}}},
    ]
    consumers = location(snapshot_of(tls_secret(), pod)).consumers
    assert {
        c.container: (c.update_mode, [p.started_at.day for p in c.pods]) for c in consumers
    } == {
        "app": ("file", [3]),
        "init": ("file", [1]),
        "side": ("file", []),
    }


def test_an_immutable_secret_never_reaches_a_running_pod():
    snapshot = snapshot_of(tls_secret() | {"immutable": True}, running_pod("p", spec(WHOLE)))
    assert [c.update_mode for c in location(snapshot).consumers] == ["start"]


def test_an_injected_sidecar_counts_for_the_operators_resource():
    snapshot = snapshot_of(
        tls_secret(),
        workload("shop", "web", ownerReferences=controlled_by("ArgoCD", "argocd")),
        workload(
            "shop", "web-1", kind="ReplicaSet", ownerReferences=controlled_by("Deployment", "web")
        ),
        running_pod("web-1-a", spec(WHOLE), ownerReferences=controlled_by("ReplicaSet", "web-1")),
    )
    (consumer,) = location(snapshot).consumers
    assert consumer.ref == Ref("ArgoCD", "shop", "argocd")
    assert consumer.workload == Ref("Deployment", "shop", "web")
    assert [pod.name for pod in consumer.pods] == ["web-1-a"]


def test_a_pod_finds_its_deployment_without_its_replica_set():
    meta = {
        "ownerReferences": controlled_by("ReplicaSet", "web-5d"),
        "labels": {"pod-template-hash": "5d"},
    }
    snapshot = snapshot_of(
        tls_secret(), workload("shop", "web"), running_pod("p", spec(WHOLE), **meta)
    )
    assert routes(location(snapshot)) == {("Deployment shop/web", "volume")}


def test_a_loop_of_owners_ends():
    one, two = (
        workload(
            "shop", name, {"web-tls": "/tls"}, ownerReferences=controlled_by("Deployment", other)
        )
        for name, other in ("ab", "ba")
    )
    assert location(snapshot_of(tls_secret(), one, two)).consumers


def test_what_will_never_run_again_is_no_consumer():
    done = {"conditions": [{"type": "Complete", "status": "True"}]}
    owners = controlled_by("Deployment", "web")
    snapshot = snapshot_of(
        tls_secret(),
        workload("shop", "web"),
        workload(
            "shop", "old", {"web-tls": "/t"}, kind="ReplicaSet", replicas=0, ownerReferences=owners
        ),
        custom("batch/v1", "Job", "shop", "done", {"template": MOUNTING}, done),
        running_pod("evicted", spec(WHOLE)) | {"status": {"phase": "Failed"}},
    )
    assert location(snapshot).consumers == ()


@pytest.mark.parametrize(
    ("arguments", "namespace"),
    [
        (["--default-ssl-certificate=shop/web-tls"], "shop"),
        (["--default-ssl-certificate", "shop/web-tls"], "shop"),
        (["--default-ssl-certificate=$(POD_NAMESPACE)/web-tls"], "nginx"),
    ],
)
def test_the_default_certificate_of_ingress_nginx(arguments, namespace):
    controller = running_pod("nginx", spec(container={"args": arguments}), namespace="nginx")
    snapshot = snapshot_of(tls_secret("shop"), tls_secret("nginx"), controller)
    used = [(held.ref.namespace, held.key) for held in snapshot.locations if held.consumers]
    assert used == [(namespace, "tls.crt")]


@pytest.mark.parametrize(
    ("pod_spec", "is_missing"),
    [
        (spec(WHOLE), True),
        (spec({"secret": {"secretName": "identity"}}, mountPath="/etc/ssl"), True),
        (spec(container={"env": [variable("ca.crt", "backend")]}), True),
        (spec({"secret": {"secretName": "web-tls", "optional": True}}), False),
        (spec(container={"env": [variable("password", "database")]}), False),
        (spec({"secret": {"secretName": "cache-concert"}}), False),
        (spec({"secret": {"secretName": "present-tls"}}), False),
    ],
)
def test_only_a_required_tls_secret_is_missing(pod_spec, is_missing):
    snapshot = snapshot_of(running_pod("p", pod_spec), secret("shop", "present-tls", {"a": "b"}))
    assert bool(snapshot.broken_references) == is_missing


def test_a_secret_that_could_not_be_listed_is_not_missing():
    pod = running_pod("p", spec(WHOLE))
    assert not snapshot_of(pod, gaps=[Gap("Secret", "", "forbidden")]).broken_references
