"""Every way in which a pod uses a Secret or ConfigMap."""

import re
from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter

from msgspec.structs import replace

from certdash.discovery.objects import qualified
from certdash.discovery.pod_specs import (
    Container,
    Item,
    Mount,
    PodSpec,
    Source,
    TrustBundleSource,
    Volume,
)
from certdash.discovery.records import Dependency
from certdash.discovery.selectors import parse_selector
from certdash.discovery.snapshot import Ref, UpdateMode

DEFAULT_CERTIFICATE_FLAG = "--default-ssl-certificate"
CLUSTER_RESOURCE_FLAG = "--cluster-resource-namespace"
TRUST_NAMESPACE_FLAG = "--trust-namespace"
FLAGS = (DEFAULT_CERTIFICATE_FLAG, CLUSTER_RESOURCE_FLAG, TRUST_NAMESPACE_FLAG)
# An absent object has no content to go by, only the names around the reference to it.
# cert-manager and Canada's regions and locales are no such sign.
TLS_WORD = re.compile(
    r"(?<![a-z])(?!cert-manager|ca-(central|west)-?\d|(?<=(?<![a-z])(en|fr)[-_])ca(?![a-z]))"
    r"(m?tls|ssl|https|pki|x509|ca|(ca|tls)?cert(ificate)?s?|crt|cer|pem|p12|pfx|jks"
    r"|(key|trust)store|rootca|cabundle|trust(ed)?[-_.]?(bundle|anchor|root|ca)s?)(?![a-z])",
    re.IGNORECASE,
)


# Where a volume appears in one container, and how that container gets new content.
MountPoint = tuple[str, Mount, UpdateMode]
UNMOUNTED: list[MountPoint] = [("", Mount(), "file")]
VALUE_FROM = attrgetter("value_from")


def pod_deps(spec: PodSpec, namespace: str) -> list[Dependency]:
    points = mount_points(spec)
    deps: list[Dependency] = []
    for volume in spec.volumes:
        for point in points.get(volume.name, UNMOUNTED):
            deps += volume_deps(volume, point, namespace)
    for container in spec.all_containers():
        if container.env_from or any(map(VALUE_FROM, container.env)):
            deps += environment_deps(container, namespace)
    for secret in spec.image_pull_secrets:
        deps.append(Dependency(Ref("Secret", namespace, secret.name), "image-pull", required=False))
    return deps


def mount_points(spec: PodSpec) -> dict[str, list[MountPoint]]:
    copied = copied_volumes(spec) if spec.init_containers else ()
    points: dict[str, list[MountPoint]] = {}
    for container in spec.all_containers():
        for mount in container.volume_mounts:
            fixed = mount.sub_path or mount.sub_path_expr or mount.name in copied
            point: MountPoint = (container.name, mount, "start" if fixed else "file")
            points.setdefault(mount.name, []).append(point)
    return points


def copied_volumes(spec: PodSpec) -> set[str]:
    """An init container that alone mounts a volume must be copying it; otherwise it only looks."""
    run_once = {c.name for c in spec.init_containers if c.restart_policy != "Always"}
    lasting = (c for c in spec.all_containers() if c.name not in run_once)
    mounted = {mount.name for c in spec.init_containers for mount in c.volume_mounts}
    return mounted - {mount.name for c in lasting for mount in c.volume_mounts}


def volume_deps(volume: Volume, point: MountPoint, namespace: str) -> Iterator[Dependency]:
    container, mount, _ = point
    projections = volume.projected.sources or () if volume.projected else (volume,)
    via = "projected" if volume.projected else "volume"
    for projection in projections:
        if source := projection.secret:
            target = Ref("Secret", namespace, source.secret_name or source.name)
            yield file_dep(target, via, source, point)
        if source := projection.config_map:
            yield file_dep(Ref("ConfigMap", namespace, source.name), via, source, point)
        if anchors := projection.cluster_trust_bundle:
            yield from trust_bundle_deps(anchors, point)
    if volume.csi and (source := volume.csi.node_publish_secret_ref):
        yield driver_dep(Ref("Secret", namespace, source.name), "csi", container, mount)
    if storage := volume.storage():
        name = storage.secret_ref.name if storage.secret_ref else storage.secret_name
        if name:
            yield driver_dep(Ref("Secret", namespace, name), "storage", container, mount)


def trust_bundle_deps(source: TrustBundleSource, point: MountPoint) -> Iterator[Dependency]:
    target = Ref("ClusterTrustBundle", "", source.name)
    dep = file_dep(target, "projected", Source(items=(Item("trustBundle", source.path),)), point)
    if source.name:
        yield dep
    elif source.label_selector is not None:  # an absent selector matches nothing, an empty one all
        yield replace(dep, selector=parse_selector(source.label_selector, source.signer_name))


def driver_dep(target: Ref, via: str, container: str, mount: Mount) -> Dependency:
    tls = looks_like_tls(target.name)
    return Dependency(target, via, None, "file", container, mount.mount_path, tls=tls)


def file_dep(target: Ref, via: str, source: Source, point: MountPoint) -> Dependency:
    container, mount, update_mode = point
    keys = mounted_keys(source.items, mount.sub_path) if source.items or mount.sub_path else None
    # Every pod projects a ConfigMap, under a volume name of its own, which no cache would hold.
    is_named = via == "volume" or target.kind == "Secret"
    paths = (item.path for item in source.items)
    return Dependency(
        target,
        via,
        keys,
        update_mode,
        container,
        mount.mount_path,
        mount.sub_path or mount.sub_path_expr,
        required=not source.optional,
        tls=is_named
        and looks_like_tls(target.name, mount.name, mount.mount_path, *keys or (), *paths),
    )


def is_for_tls(dep: Dependency) -> bool:
    """A projected ConfigMap's names are looked at only here, once it is absent."""
    return dep.tls or looks_like_tls(dep.target.name, dep.mount_path, *dep.keys or ())


def mounted_keys(items: tuple[Item, ...], sub_path: str) -> tuple[str, ...] | None:
    sub_path = sub_path.removeprefix("./").strip("/")
    if sub_path in ("", "."):
        return tuple(item.key for item in items) or None
    if not items:
        return (sub_path,)
    return tuple(item.key for item in items if f"{item.path}/".startswith(f"{sub_path}/"))


def environment_deps(container: Container, namespace: str) -> Iterator[Dependency]:
    def dep(kind: str, source: Source, via: str) -> Dependency:
        return Dependency(
            Ref(kind, namespace, source.name),
            via,
            (source.key,) if source.key else None,
            "start",
            container.name,
            required=not source.optional,
            tls=looks_like_tls(source.name, source.key),
        )

    for variable in container.env:
        if value := variable.value_from:
            if value.secret_key_ref:
                yield dep("Secret", value.secret_key_ref, "env")
            if value.config_map_key_ref:
                yield dep("ConfigMap", value.config_map_key_ref, "env")
    for whole in container.env_from:
        if whole.secret_ref:
            yield dep("Secret", whole.secret_ref, "envFrom")
        if whole.config_map_ref:
            yield dep("ConfigMap", whole.config_map_ref, "envFrom")


def provider_class_deps(spec: PodSpec, namespace: str) -> Iterator[Dependency]:
    for volume in spec.volumes:
        if volume.csi and (name := volume.csi.volume_attributes.get("secretProviderClass")):
            target = Ref("SecretProviderClass", namespace, str(name))
            for container, mount, _ in mount_points(spec).get(volume.name, UNMOUNTED):
                # The driver makes the Secret from the mount, so the pod starts without it.
                yield replace(driver_dep(target, "csi", container, mount), required=False)


def known_flags(spec: PodSpec, namespace: str) -> Iterator[tuple[str, str, str]]:
    """The container, flag and value for each of FLAGS; other arguments may hold passwords."""
    for container in spec.containers:
        if not container.command and not container.args:
            continue
        words = [str(word) for word in container.command + container.args]
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word.startswith(FLAGS):
                flag, equals, value = word.partition("=")
                # Charts write $(POD_NAMESPACE) where the namespace goes.
                value = re.sub(r"^\$\(\w+\)", namespace, value if equals else following)
                if flag in FLAGS and value and "$(" not in value:
                    yield container.name, flag, value


def default_certificate_dep(container: str, value: str, namespace: str) -> Dependency:
    target = qualified("Secret", value, namespace)
    return Dependency(target, "default-ssl-certificate", ("tls.crt",), container=container)


@lru_cache(maxsize=1024)
def looks_like_tls(*names: str) -> bool:
    return TLS_WORD.search(" ".join(names)) is not None
