"""Every kind that a scan lists. A new consumer is one function and one line in RESOURCES."""

# One line for each kind reads better as a table than wrapped.
# ruff: noqa: E501

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from certdash.discovery import controllers, holders, routing, webhooks, workloads
from certdash.discovery.objects import ApiObject, Loose
from certdash.discovery.records import Facts, Link, Referrer
from certdash.discovery.snapshot import Ref
from certdash.pki.reading import Reader

Digest = Callable[[Ref, Any, Reader], Facts]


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
    digest: Digest = field(repr=False)
    namespaced: bool = True
    optional: bool = False  # not part of Kubernetes itself
    field_selector: str | None = None
    page_size: int = 500

    @property
    def name(self) -> str:
        """As kubectl and RBAC messages spell it: deployments.apps."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str = "", name: str = "") -> str:
        within = namespace if self.namespaced else ""
        return api_path(self.group, self.version, self.plural, within, name)


def plain(digest: Callable[[Ref, Any], Facts]) -> Digest:
    """For a kind that stores no certificate."""
    return lambda ref, item, reader: digest(ref, item)


def links(find: Callable[[Ref, Loose], Iterable[Link]]) -> Digest:
    """For a kind that only refers to Secrets and ConfigMaps."""
    return lambda ref, item, reader: (Referrer(ref, tuple(find(ref, item))),)


def builtin(
    group: str, plural: str, kind: str, shape: type, digest: Digest, **more: Any
) -> Resource:
    return Resource(group, "v1", plural, kind, shape, digest, **more)


def addon(api: str, plural: str, kind: str, digest: Digest, namespaced: bool = True) -> Resource:
    group, version = api.split("/")
    return Resource(group, version, plural, kind, Loose, digest, namespaced, optional=True)


ADMISSION = "admissionregistration.k8s.io"
GATEWAY_API = "gateway.networking.k8s.io/v1"
ISTIO = "networking.istio.io/v1"
TRAEFIK = ("traefik.io/v1alpha1", "traefik.containo.us/v1alpha1")
FLUX = "source.toolkit.fluxcd.io/v1"
CONTROLLER = workloads.Controller, plain(workloads.digest_controller)
REPLICAS = workloads.Controller, plain(workloads.digest_replica_set)
WEBHOOKS = webhooks.Configuration, webhooks.digest_configuration

# fmt: off
# Helm's release records can run to gigabytes, and are left on the server.
SECRETS = builtin("", "secrets", "Secret", holders.Store, holders.digest_secret, field_selector=f"type!={holders.HELM_RELEASE}")
NAMESPACES = builtin("", "namespaces", "Namespace", ApiObject, plain(controllers.digest_namespace), namespaced=False)
DEFINITIONS = builtin("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition", webhooks.Definition, webhooks.digest_definition, namespaced=False, page_size=50)

# The longest lists come first, so that they start first.
RESOURCES: tuple[Resource, ...] = (
    builtin("", "pods", "Pod", workloads.PodObject, plain(workloads.digest_pod)),
    SECRETS,
    builtin("", "configmaps", "ConfigMap", holders.Store, holders.digest_config_map, page_size=250),
    builtin("apps", "replicasets", "ReplicaSet", *REPLICAS),
    builtin("apps", "deployments", "Deployment", *CONTROLLER),
    builtin("apps", "statefulsets", "StatefulSet", *CONTROLLER),
    builtin("apps", "daemonsets", "DaemonSet", *CONTROLLER),
    builtin("batch", "jobs", "Job", workloads.Job, plain(workloads.digest_job)),
    builtin("batch", "cronjobs", "CronJob", workloads.CronJob, plain(workloads.digest_cron_job)),
    builtin("", "replicationcontrollers", "ReplicationController", *REPLICAS),
    builtin("", "services", "Service", controllers.ServiceObject, plain(controllers.digest_service)),
    builtin("networking.k8s.io", "ingresses", "Ingress", Loose, links(routing.ingress_links)),
    NAMESPACES,
    builtin(ADMISSION, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration", *WEBHOOKS, namespaced=False),
    builtin(ADMISSION, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", *WEBHOOKS, namespaced=False),
    builtin("apiregistration.k8s.io", "apiservices", "APIService", Loose, webhooks.digest_api_service, namespaced=False),
    DEFINITIONS,
    addon(GATEWAY_API, "gateways", "Gateway", links(routing.gateway_links)),
    addon(GATEWAY_API, "listenersets", "ListenerSet", links(routing.gateway_links)),
    addon(GATEWAY_API, "backendtlspolicies", "BackendTLSPolicy", links(routing.backend_policy_links)),
    addon(GATEWAY_API, "referencegrants", "ReferenceGrant", plain(routing.digest_grant)),
    addon(ISTIO, "gateways", "Gateway", links(routing.istio_gateway_links)),
    addon(ISTIO, "destinationrules", "DestinationRule", links(routing.istio_destination_links)),
    *(addon(api, "ingressroutes", "IngressRoute", links(routing.traefik_route_links)) for api in TRAEFIK),
    *(addon(api, "ingressroutetcps", "IngressRouteTCP", links(routing.traefik_route_links)) for api in TRAEFIK),
    *(addon(api, "tlsstores", "TLSStore", links(routing.traefik_store_links)) for api in TRAEFIK),
    *(addon(api, "tlsoptions", "TLSOption", links(routing.traefik_option_links)) for api in TRAEFIK),
    *(addon(api, "serverstransports", "ServersTransport", links(routing.traefik_transport_links)) for api in TRAEFIK),
    *(addon(api, "middlewares", "Middleware", links(routing.traefik_middleware_links)) for api in TRAEFIK),
    addon(TRAEFIK[0], "serverstransporttcps", "ServersTransportTCP", links(routing.traefik_transport_links)),
    addon("route.openshift.io/v1", "routes", "Route", holders.digest_route),
    addon("cert-manager.io/v1", "certificates", "Certificate", plain(controllers.digest_certificate)),
    addon("cert-manager.io/v1", "issuers", "Issuer", links(controllers.issuer_links)),
    addon("cert-manager.io/v1", "clusterissuers", "ClusterIssuer", links(controllers.issuer_links), namespaced=False),
    addon("trust.cert-manager.io/v1alpha1", "bundles", "Bundle", links(controllers.trust_bundle_links), namespaced=False),
    addon("external-secrets.io/v1", "externalsecrets", "ExternalSecret", plain(controllers.digest_external_secret)),
    addon("secrets-store.csi.x-k8s.io/v1", "secretproviderclasses", "SecretProviderClass", plain(controllers.digest_provider_class)),
    addon(FLUX, "gitrepositories", "GitRepository", links(controllers.flux_source_links)),
    addon(FLUX, "helmrepositories", "HelmRepository", links(controllers.flux_source_links)),
    addon(FLUX, "ocirepositories", "OCIRepository", links(controllers.flux_source_links)),
    addon(FLUX, "buckets", "Bucket", links(controllers.flux_source_links)),
    addon("image.toolkit.fluxcd.io/v1", "imagerepositories", "ImageRepository", links(controllers.flux_source_links)),
)
# fmt: on


def resource_of(kind: str) -> Resource:
    return next(each for each in RESOURCES if each.kind == kind)


def path_of(ref: Ref) -> str:
    return resource_of(ref.kind).path(ref.namespace, ref.name)
