"""Every kind that a scan lists. A new consumer is one function and one line in RESOURCES."""

# One line for each kind reads better as a table than wrapped.
# ruff: noqa: E501

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote

from certdash.discovery import (
    cert_manager,
    contour,
    controllers,
    monitors,
    node_objects,
    operator_settings,
    routing,
    trust_bundles,
    values,
    webhooks,
    workloads,
)
from certdash.discovery.objects import ApiObject, Unstructured
from certdash.discovery.records import Dependency, Records, Use
from certdash.discovery.snapshot import Ref
from certdash.pki.reading import Reader

Parser = Callable[[Ref, Any, Reader], Records]

# The kinds with one caBundle, and the fields that lead to it.
CA_BUNDLE_FIELDS = {
    "APIService": ("spec",),
    "CustomResourceDefinition": ("spec", "conversion", "webhook", "clientConfig"),
}


def api_path(
    group: str, version: str = "", plural: str = "", namespace: str = "", name: str = ""
) -> str:
    """Of an API group, one of its versions, a collection or an object."""
    within = ("namespaces", namespace) if namespace else ()
    parts = ("apis" if group else "api", group, version, *within, plural, name)
    return "".join(f"/{quote(part, safe='')}" for part in parts if part)


@dataclass(frozen=True)
class Resource:
    group: str
    version: str  # of an optional kind, a scan reads whichever version the cluster prefers
    plural: str
    kind: str
    shape: type[ApiObject] = field(repr=False)
    parse: Parser = field(repr=False)
    namespaced: bool = True
    optional: bool = False  # not every cluster serves it
    field_selector: str | None = None
    page_size: int = 500

    @cached_property
    def name(self) -> str:
        """As kubectl and RBAC messages spell it: deployments.apps."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str = "", name: str = "") -> str:
        within = namespace if self.namespaced else ""
        return api_path(self.group, self.version, self.plural, within, name)


def plain(parse: Callable[[Ref, Any], Records]) -> Parser:
    """For a kind that stores no certificate."""
    return lambda ref, item, reader: parse(ref, item)


def deps_only(find: Callable[[Ref, Unstructured], Iterable[Dependency]]) -> Parser:
    """For a kind that only refers to Secrets and ConfigMaps."""
    return lambda ref, item, reader: tuple(Use(dep, ref) for dep in find(ref, item))


def builtin(
    group: str, plural: str, kind: str, shape: type, parse: Parser, **more: Any
) -> Resource:
    return Resource(group, "v1", plural, kind, shape, parse, **more)


def addon(api: str, plural: str, kind: str, parse: Parser, namespaced: bool = True) -> Resource:
    group, version = api.split("/")
    return Resource(group, version, plural, kind, Unstructured, parse, namespaced, optional=True)


ADMISSION = "admissionregistration.k8s.io"
GATEWAY_API = "gateway.networking.k8s.io/v1"
ISTIO = "networking.istio.io/v1"
TRAEFIK = ("traefik.io/v1alpha1", "traefik.containo.us/v1alpha1")
FLUX = "source.toolkit.fluxcd.io/v1"
CONTROLLER = workloads.Controller, workloads.parse_controller
REPLICAS = workloads.Controller, workloads.parse_replica_set
WEBHOOKS = webhooks.Configuration, webhooks.parse_configuration

# fmt: off
# Helm's release records can run to gigabytes, and are left on the server.
SECRETS = builtin("", "secrets", "Secret", values.DataObject, values.parse_secret, field_selector=f"type!={values.HELM_RELEASE}")
CONFIG_MAPS = builtin("", "configmaps", "ConfigMap", values.DataObject, node_objects.parse_config_map, page_size=250)
BUNDLES = addon("trust.cert-manager.io/v1alpha1", "bundles", "Bundle", trust_bundles.parse_bundle, namespaced=False)
NAMESPACES = builtin("", "namespaces", "Namespace", ApiObject, plain(controllers.parse_namespace), namespaced=False)
NODES = builtin("", "nodes", "Node", ApiObject, plain(node_objects.parse_node), namespaced=False)
DEFINITIONS = builtin("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition", webhooks.Definition, webhooks.parse_definition, namespaced=False, page_size=50)

# The longest lists come first, so that they start first.
RESOURCES: tuple[Resource, ...] = (
    builtin("", "pods", "Pod", workloads.PodObject, workloads.parse_pod),
    SECRETS,
    CONFIG_MAPS,
    builtin("apps", "replicasets", "ReplicaSet", *REPLICAS),
    builtin("apps", "deployments", "Deployment", *CONTROLLER),
    builtin("apps", "statefulsets", "StatefulSet", *CONTROLLER),
    builtin("apps", "daemonsets", "DaemonSet", *CONTROLLER),
    builtin("batch", "jobs", "Job", workloads.Job, workloads.parse_job),
    builtin("batch", "cronjobs", "CronJob", workloads.CronJob, workloads.parse_cron_job),
    builtin("", "replicationcontrollers", "ReplicationController", *REPLICAS),
    builtin("", "services", "Service", controllers.ServiceObject, plain(controllers.parse_service)),
    builtin("networking.k8s.io", "ingresses", "Ingress", Unstructured, deps_only(routing.ingress_deps)),
    NAMESPACES,
    NODES,
    builtin(ADMISSION, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration", *WEBHOOKS, namespaced=False),
    builtin(ADMISSION, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", *WEBHOOKS, namespaced=False),
    builtin("apiregistration.k8s.io", "apiservices", "APIService", Unstructured, webhooks.parse_api_service, namespaced=False),
    DEFINITIONS,
    addon("certificates.k8s.io/v1beta1", "clustertrustbundles", "ClusterTrustBundle", trust_bundles.parse_cluster_trust_bundle, namespaced=False),
    Resource("argoproj.io", "v1alpha1", "rollouts", "Rollout", workloads.Rollout, workloads.parse_rollout, optional=True),
    Resource("core.strimzi.io", "v1beta2", "strimzipodsets", "StrimziPodSet", workloads.PodSet, workloads.parse_pod_set, optional=True),
    addon(GATEWAY_API, "gateways", "Gateway", deps_only(routing.gateway_deps)),
    addon(GATEWAY_API, "listenersets", "ListenerSet", deps_only(routing.gateway_deps)),
    addon("gateway.networking.x-k8s.io/v1alpha1", "xlistenersets", "XListenerSet", deps_only(routing.gateway_deps)),
    addon(GATEWAY_API, "backendtlspolicies", "BackendTLSPolicy", deps_only(routing.backend_policy_deps)),
    addon(GATEWAY_API, "referencegrants", "ReferenceGrant", plain(routing.parse_grant)),
    addon(ISTIO, "gateways", "Gateway", deps_only(routing.istio_gateway_deps)),
    addon(ISTIO, "destinationrules", "DestinationRule", deps_only(routing.istio_destination_deps)),
    *(addon(api, "ingressroutes", "IngressRoute", deps_only(routing.traefik_route_deps)) for api in TRAEFIK),
    *(addon(api, "ingressroutetcps", "IngressRouteTCP", deps_only(routing.traefik_route_deps)) for api in TRAEFIK),
    *(addon(api, "tlsstores", "TLSStore", deps_only(routing.traefik_deps)) for api in TRAEFIK),
    *(addon(api, "tlsoptions", "TLSOption", deps_only(routing.traefik_deps)) for api in TRAEFIK),
    *(addon(api, "serverstransports", "ServersTransport", deps_only(routing.traefik_deps)) for api in TRAEFIK),
    *(addon(api, "middlewares", "Middleware", deps_only(routing.traefik_deps)) for api in TRAEFIK),
    addon(TRAEFIK[0], "serverstransporttcps", "ServersTransportTCP", deps_only(routing.traefik_deps)),
    addon("projectcontour.io/v1", "httpproxies", "HTTPProxy", deps_only(contour.proxy_deps)),
    addon("projectcontour.io/v1", "tlscertificatedelegations", "TLSCertificateDelegation", plain(contour.parse_delegation)),
    addon("monitoring.coreos.com/v1", "servicemonitors", "ServiceMonitor", deps_only(monitors.monitor_deps)),
    addon("monitoring.coreos.com/v1", "podmonitors", "PodMonitor", deps_only(monitors.monitor_deps)),
    addon("monitoring.coreos.com/v1", "probes", "Probe", deps_only(monitors.monitor_deps)),
    addon("monitoring.coreos.com/v1alpha1", "scrapeconfigs", "ScrapeConfig", deps_only(monitors.monitor_deps)),
    addon("route.openshift.io/v1", "routes", "Route", values.parse_route),
    addon("cert-manager.io/v1", "certificates", "Certificate", plain(cert_manager.parse_certificate)),
    addon("cert-manager.io/v1", "issuers", "Issuer", plain(cert_manager.parse_issuer)),
    addon("cert-manager.io/v1", "clusterissuers", "ClusterIssuer", plain(cert_manager.parse_issuer), namespaced=False),
    BUNDLES,
    addon("external-secrets.io/v1", "externalsecrets", "ExternalSecret", plain(controllers.parse_external_secret)),
    addon("secrets-store.csi.x-k8s.io/v1", "secretproviderclasses", "SecretProviderClass", plain(controllers.parse_provider_class)),
    addon("kafka.strimzi.io/v1", "kafkas", "Kafka", plain(operator_settings.parse_kafka)),
    addon("secrets.hashicorp.com/v1beta1", "vaultpkisecrets", "VaultPKISecret", plain(operator_settings.parse_vault_pki_secret)),
    addon(FLUX, "gitrepositories", "GitRepository", deps_only(controllers.flux_source_deps)),
    addon(FLUX, "helmrepositories", "HelmRepository", deps_only(controllers.flux_source_deps)),
    addon(FLUX, "ocirepositories", "OCIRepository", deps_only(controllers.flux_source_deps)),
    addon(FLUX, "buckets", "Bucket", deps_only(controllers.flux_source_deps)),
    addon("image.toolkit.fluxcd.io/v1", "imagerepositories", "ImageRepository", deps_only(controllers.flux_source_deps)),
)
# fmt: on


def resource_of(kind: str) -> Resource:
    return next(each for each in RESOURCES if each.kind == kind)


def path_of(ref: Ref) -> str:
    return resource_of(ref.kind).path(ref.namespace, ref.name)
