from certdash.lab.manifests import manifest, pod_template, service, workload


def test_the_node_reports_each_pod_of_a_rollout_once(lab, namespace, monkeypatch, wait_for):
    started, stopped = [], []

    def note(seen, pod):
        if pod["metadata"]["namespace"] == namespace:
            seen.append(pod["metadata"]["uid"])
        return True

    monkeypatch.setattr(lab, "start_pod", lambda pod: note(started, pod))
    monkeypatch.setattr(lab, "stop_pod", lambda pod: note(stopped, pod))
    lab.create(workload(namespace, "db", kind="StatefulSet"))
    lab.wait_for_rollout(namespace, "db", "StatefulSet")
    change = {"spec": {"template": {"metadata": {"annotations": {"round": "2"}}}}}
    lab.patch("StatefulSet", namespace, "db", change)
    lab.wait_for_rollout(namespace, "db", "StatefulSet")

    assert len(started) == len(set(started)) == 4
    assert sorted(stopped) == sorted(started[:2])


def test_a_pod_that_the_hook_refuses_stays_unready(lab, namespace, monkeypatch, wait_for):
    monkeypatch.setattr(lab, "start_pod", lambda pod: False)
    lab.create(workload(namespace, "web", replicas=1))

    (pod,) = wait_for(
        lambda: [p for p in lab.pods(namespace, "web") if p["status"]["phase"] == "Running"]
    )
    assert pod["status"]["conditions"][0]["status"] == "False"


def test_jobs_complete(lab, namespace, wait_for):
    template = pod_template("once")
    template["spec"]["restartPolicy"] = "Never"
    lab.create(manifest("Job", namespace, "once", {"spec": {"template": template}}))

    assert wait_for(lambda: lab.get("Job", namespace, "once")["status"].get("succeeded")) == 1


def test_a_removed_namespace_leaves_nothing_for_the_next_test(lab, new_namespace, wait_for):
    removed, kept = new_namespace(), new_namespace()
    for namespace in (removed, kept):
        lab.create(workload(namespace, "web"))
        lab.create(service(namespace, "web", "web"))
        lab.wait_for_rollout(namespace, "web")

    lab.remove_namespace(removed)

    wait_for(lambda: not lab.find("Namespace", "", removed))
    for kind in ("Deployment", "ReplicaSet", "Pod", "Service"):
        assert {each["metadata"]["namespace"] for each in lab.items(kind)} & {removed, kept} == {
            kept
        }


def test_a_removed_kind_is_defined_again_with_no_objects(lab, namespace):
    lab.define("example.com/v1", "Widget")
    widget = manifest("Widget", namespace, "held", {}, finalizers=["example.com/never"])
    lab.create(widget | {"apiVersion": "example.com/v1"})

    lab.remove_custom_kinds()

    assert lab.find("Widget", "", "") is None
    lab.define("example.com/v1", "Widget")
    assert lab.items("Widget") == []
