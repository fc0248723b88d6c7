"""Parses pods and the controllers that make them."""

import datetime as dt
from typing import Any

from msgspec import field
from msgspec.structs import replace

from certdash.discovery import pods, strimzi
from certdash.discovery.annotations import read_annotations
from certdash.discovery.literals import described, find_literals
from certdash.discovery.objects import ApiObject, Shape, Time
from certdash.discovery.pod_specs import PodSpec
from certdash.discovery.records import Records, Workload, shared
from certdash.discovery.reloader import reload_rules
from certdash.discovery.snapshot import Ref
from certdash.pki.reading import Reader


class Started(Shape):
    started_at: Time | None = None


class ContainerState(Shape):
    running: Started | None = None
    terminated: Started | None = None


class ContainerStatus(Shape):
    name: str = ""
    state: ContainerState = field(default_factory=ContainerState)


class PodStatus(Shape):
    phase: str = ""
    start_time: Time | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()


class Template(ApiObject):
    spec: PodSpec = field(default_factory=PodSpec)


class PodObject(Template):
    status: PodStatus = field(default_factory=PodStatus)


class ControllerSpec(Shape):
    template: Template = field(default_factory=Template)
    replicas: Any = None


class Condition(Shape):
    type: str = ""
    status: str = ""


class JobStatus(Shape):
    conditions: tuple[Condition, ...] = ()


class Controller(ApiObject):
    spec: ControllerSpec = field(default_factory=ControllerSpec)


class Job(Controller):
    status: JobStatus = field(default_factory=JobStatus)


class CronJobSpec(Shape):
    job_template: Controller = field(default_factory=Controller)


class CronJob(ApiObject):
    spec: CronJobSpec = field(default_factory=CronJobSpec)


class WorkloadRef(Shape):
    kind: str = ""
    name: str = ""


class RolloutSpec(ControllerSpec):
    workload_ref: WorkloadRef | None = None


class Rollout(Controller):
    spec: RolloutSpec = field(default_factory=RolloutSpec)


class PodSetSpec(Shape):
    pods: tuple[Template, ...] = ()


class PodSet(ApiObject):
    """A StrimziPodSet has no template: it lists each of its pods in full."""

    spec: PodSetSpec = field(default_factory=PodSetSpec)


def parse_pod(ref: Ref, pod: PodObject, reader: Reader) -> Records:
    if pod.status.phase in ("Succeeded", "Failed") or pod.metadata.deletion_timestamp:
        return ()
    return (workload(ref, pod, pod, reader, container_starts(pod.status)),)


def container_starts(status: PodStatus) -> tuple[tuple[str, dt.datetime], ...]:
    """A container that is waiting has no entry: it will start with whatever is there by then."""
    if status.phase != "Running":
        return ()
    starts = [("", status.start_time)] if status.start_time else []
    for container in status.container_statuses + status.ephemeral_container_statuses:
        if (state := container.state.running) and state.started_at:
            starts.append((shared(container.name), state.started_at))
    for container in status.init_container_statuses:
        if (state := container.state.running or container.state.terminated) and state.started_at:
            starts.append((shared(container.name), state.started_at))
    return tuple(starts)


def parse_controller(ref: Ref, controller: Controller, reader: Reader) -> tuple[Workload]:
    template = controller.spec.template
    annotations = controller.metadata.annotations()
    rules = reload_rules(annotations, template.metadata.annotations())
    declared = read_annotations(annotations, frozenset()) if annotations else None
    parsed = workload(ref, controller, template, reader)
    return (replace(parsed, reload_rules=rules, declared=declared),)


def parse_replica_set(ref: Ref, replicas: Controller, reader: Reader) -> Records:
    parent = replicas.metadata.controller(ref.namespace)
    if parent and replicas.spec.replicas in (0, "0"):  # an old revision, kept to roll back to
        return (Workload(ref, shared(parent)),)
    return (workload(ref, replicas, replicas.spec.template, reader),)


def parse_job(ref: Ref, job: Job, reader: Reader) -> Records:
    if any(c.type in ("Complete", "Failed") and c.status == "True" for c in job.status.conditions):
        return ()
    return parse_controller(ref, job, reader)


def parse_cron_job(ref: Ref, cron: CronJob, reader: Reader) -> Records:
    return parse_controller(ref, Controller(cron.metadata, cron.spec.job_template.spec), reader)


def parse_rollout(ref: Ref, rollout: Rollout, reader: Reader) -> Records:
    (parsed,), named = parse_controller(ref, rollout, reader), rollout.spec.workload_ref
    return (replace(parsed, template_from=named and Ref(named.kind, ref.namespace, named.name)),)


def parse_pod_set(ref: Ref, pod_set: PodSet, reader: Reader) -> Records:
    members = [workload(ref, pod_set, pod, reader) for pod in pod_set.spec.pods or [Template()]]
    return (
        replace(
            members[0],
            deps=tuple(dict.fromkeys(dep for each in members for dep in each.deps)),
            labels=frozenset.intersection(*(each.labels for each in members)),
            literals=tuple({loc.key: loc for each in members for loc in each.literals}.values()),
        ),
    )


def workload(
    ref: Ref,
    owner: ApiObject,
    template: Template,
    reader: Reader,
    starts: tuple[tuple[str, dt.datetime], ...] = (),
) -> Workload:
    spec, namespace = template.spec, ref.namespace
    deps = pods.pod_deps(spec, namespace)
    if strimzi.POD_NAME in template.metadata.labels:
        deps += strimzi.broker_deps(template.metadata.labels, namespace)
    flags = []
    for container, flag, value in pods.known_flags(spec, namespace):
        if flag == pods.DEFAULT_CERTIFICATE_FLAG:
            deps.append(pods.default_certificate_dep(container, value, namespace))
        else:
            flags.append((flag, value))
    literals = find_literals(spec, reader)
    if literals and ref.kind != "Pod":
        literals = described(ref, owner, literals)
    return Workload(
        ref,
        shared(owner.metadata.controller(namespace)),
        shared(tuple(deps)),
        shared(frozenset(template.metadata.labels.items())),
        flags=tuple(flags),
        provider_classes=tuple(pods.provider_class_deps(spec, namespace)),
        starts=starts,
        literals=shared(tuple(literals)) if literals else (),
    )
