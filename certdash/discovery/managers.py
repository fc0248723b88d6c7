"""The table of tools and operators that manage certificates. A new one is a row here.

Each row says how its objects are recognised, when it renews, whether a direct write stays, and what
a person should do. Copying a Secret copies its markers, so the tool that acts last comes first.
"""

# A few lines for each row read better as a table than one line for each field.
# ruff: noqa: E501

import datetime as dt

from certdash.discovery import recognition as by
from certdash.discovery.signs import (
    CLUSTER_SCOPED,
    Manager,
    Schedule,
    Sign,
    annotation,
    label,
    named,
)

HOUR, DAY = dt.timedelta(hours=1), dt.timedelta(days=1)
SECRET = ("Secret",)
WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
COPY = "is a copy{of} kept by {tool}"
COPY_ADVICE = "Rotate the original, and this copy is updated too."
ISSUED = "is issued by {tool}{by}"
INJECTED = "gets its CA from {tool}{by}"
ECK_KINDS = (
    "Elasticsearch",
    "Kibana",
    "ApmServer",
    "EnterpriseSearch",
    "Agent",
    "Beat",
    "ElasticMapsServer",
    "Logstash",
)
HUBBLE_SECRETS = (
    "hubble-server-certs",
    "hubble-relay-client-certs",
    "hubble-relay-server-certs",
    "hubble-ui-client-certs",
    "hubble-metrics-server-certs",
)
KUBEVIRT = (label(by.MANAGED_BY, "virt-operator"), label(by.MANAGED_BY, "kubevirt-operator"))
OPENSHIFT_TYPE = "auth.openshift.io/managed-certificate-type"

# EXPIRING_CHECK_THRESHOLD. An idle Cluster is looked at again only when the cache resyncs.
CLOUDNATIVE_PG = Schedule(7 * DAY, checks_every=11 * HOUR)
ECK = Schedule(DAY)  # --cert-rotate-before and --ca-cert-rotate-before
STRIMZI = Schedule(30 * DAY)  # renewalDays, which is read from the Kafka resource
KNATIVE = Schedule(DAY, checks_every=10 * HOUR)  # of a week, at the controller's next resync
OLM = Schedule(DAY, checks_every=12 * HOUR)
HASHICORP = Schedule(share=0.1)  # of 24 hours
BY_KNATIVE, BY_OLM = by.issued_by(r"O=knative\.dev"), by.issued_by("CN=olm-selfsigned-[0-9a-f]+")

# fmt: off
MANAGERS: tuple[Manager, ...] = (
    Manager(
        id="reflector", tool="Reflector", signs=(annotation(by.REFLECTS),), confirm=by.reflector,
        direct_write="overwritten-later", keeps="copies", origin=COPY, advice=COPY_ADVICE,
    ),
    Manager(
        id="kubed", tool="kubed", signs=(annotation(by.KUBED_ORIGIN),), confirm=by.kubed,
        direct_write="overwritten-later", keeps="copies", origin=COPY, advice=COPY_ADVICE,
    ),
    Manager(
        id="replicator", tool="kubernetes-replicator", confirm=by.replicator,
        signs=(annotation("replicator.v1.mittwald.de/replicated-at"), annotation("replicator.v1.mittwald.de/replicate-from")),
        direct_write="overwritten-later", keeps="copies", origin=COPY, advice=COPY_ADVICE,
    ),
    Manager(
        id="sealed-secrets", part="key", tool="Sealed Secrets", signs=(label("sealedsecrets.bitnami.com/sealed-secrets-key"),), kinds=SECRET,
        direct_write="kept", origin="is a sealing key of {tool}",
        advice="Keep this Secret. To get a new key beside it, restart the controller with --key-cutoff-time.",
        never_rotate="It is a sealing key of Sealed Secrets, and nothing that was sealed with it could be unsealed again.",
    ),
    Manager(
        id="cert-manager", tool="cert-manager", signs=(annotation(by.CERTIFICATE_NAME),), kinds=SECRET, confirm=by.cert_manager,
        origin=ISSUED, advice="Renew it with cert-manager, or change the Certificate resource.",
    ),
    Manager(
        id="cert-manager-webhook", tool="cert-manager's webhook", kinds=SECRET, confirm=by.only_if(by.is_cert_managers_own_ca),
        signs=(annotation("cert-manager.io/allow-direct-injection", "true"), label(by.MANAGED_BY, "cert-manager-webhook"), *named("cert-manager-webhook-ca")),
        direct_write="overwritten-later", schedule=Schedule(), keeps="ca", origin="is the own CA of {tool}",
        advice="Delete the Secret, and Deployment cert-manager-webhook makes a new CA.",
    ),
    Manager(
        id="cainjector", tool="cert-manager's cainjector", signs=tuple(map(annotation, (*by.INJECTED_FROM, by.INJECTS_CLUSTER_CA))), confirm=by.cainjector,
        keeps="copies", origin=INJECTED, advice="Change the Certificate or Secret that the CA is injected from.",
    ),
    Manager(
        id="trust-manager", tool="trust-manager", signs=(*map(label, by.TRUST_MANAGER_LABELS), Sign("owner", "Bundle")), confirm=by.trust_manager,
        keeps="copies", origin="is written by {tool}{by}", advice="Change the source of the Bundle.",
    ),
    Manager(
        id="external-secrets", tool="External Secrets", signs=(Sign("owner", "ExternalSecret"), label("reconcile.external-secrets.io/managed")), confirm=by.resource("ExternalSecret"),
        origin="is synced by {tool}{by}", advice="Change it in the secret store, then annotate the ExternalSecret with force-sync.",
    ),
    Manager(
        id="sealed-secrets", tool="Sealed Secrets", signs=(Sign("owner", "SealedSecret"),), confirm=by.resource("SealedSecret"),
        direct_write="overwritten-later", origin="is unsealed by {tool}{by}", advice="Seal the new certificate and commit it to Git.",
    ),
    Manager(
        id="secrets-store-csi", tool="the Secrets Store CSI driver", signs=(label("secrets-store.csi.k8s.io/managed"),),
        direct_write="overwritten-later", origin="is synced by {tool}{by}", advice="Change it in the secret store.",
    ),
    # The service CA reissues when its own CA is rotated, and otherwise only in the last hour.
    Manager(
        id="openshift-service-ca", tool="OpenShift's service CA", signs=tuple(map(annotation, by.OPENSHIFT_SERVICE)), confirm=by.name_from(*by.OPENSHIFT_SERVICE),
        schedule=Schedule(HOUR), keeps="copies", origin="is issued by {tool}", advice="To have it reissued early, delete the Secret.",
    ),
    Manager(
        id="openshift-service-ca", part="ca", tool="OpenShift's service CA", signs=named("signing-key"), kinds=SECRET,
        confirm=by.only_if(lambda found: found.ref.namespace == "openshift-service-ca"),
        direct_write="overwritten-later", schedule=Schedule(395 * DAY, checks_every=DAY), keeps="ca", origin="is the signing key of {tool}",
        advice="Check the conditions of ClusterOperator service-ca, and restart Deployment service-ca-operator.",
    ),
    Manager(
        id="openshift-service-ca", part="copy", tool="OpenShift's service CA",
        signs=(annotation("service.beta.openshift.io/inject-cabundle", "true"), annotation("service.alpha.openshift.io/inject-cabundle", "true")),
        keeps="copies", origin=INJECTED, advice="It changes when the service CA is rotated; check ClusterOperator service-ca.",
    ),
    Manager(
        id="openshift", tool="an OpenShift operator", signs=(label(OPENSHIFT_TYPE), annotation("auth.openshift.io/certificate-not-after")), kinds=SECRET,
        direct_write="overwritten-later", schedule=Schedule(share=0.2), keeps="ca", reloads=True, origin=ISSUED,
        advice="Check the ClusterOperators. To have it reissued, remove its annotation auth.openshift.io/certificate-not-after.",
    ),
    Manager(
        id="openshift", part="copy", tool="an OpenShift operator", signs=(label(OPENSHIFT_TYPE),),
        keeps="copies", reloads=True, advice="It changes when its signer is rotated; check the ClusterOperators.",
    ),
    Manager(
        id="cloudnative-pg", tool="CloudNativePG", signs=(Sign("owner", "postgresql.cnpg.io"),), kinds=SECRET, confirm=by.resource(group="postgresql.cnpg.io"),
        direct_write="overwritten-later", schedule=CLOUDNATIVE_PG, keeps="ca", origin=ISSUED,
        advice="Restart the CloudNativePG operator, which renews what is due, or name your own Secret under spec.certificates of {source}.",
    ),
    Manager(
        id="cloudnative-pg", part="webhook", tool="CloudNativePG", signs=named("cnpg-ca-secret", "cnpg-webhook-cert"), kinds=SECRET,
        direct_write="overwritten-later", schedule=CLOUDNATIVE_PG, keeps="ca", reloads=True, origin=ISSUED,
        advice="Restart the CloudNativePG operator, which renews it if it is due.",
    ),
    Manager(
        id="cloudnative-pg", part="copy", tool="CloudNativePG", signs=named("cnpg-mutating-webhook-configuration", "cnpg-validating-webhook-configuration"), kinds=WEBHOOKS,
        keeps="copies", origin=INJECTED, advice="Restart the operator's Deployment, which renews its certificate and injects it again.",
    ),
    Manager(
        id="eck", tool="ECK", signs=(*(Sign("owner", kind) for kind in ECK_KINDS), label(f"{by.ECK_OWNER}-kind")), kinds=SECRET, confirm=by.eck,
        schedule=ECK, keeps="ca", copies_input=True, reloads=True, origin=ISSUED,
        advice="Restart StatefulSet elastic-operator, which renews what is due, or name your own Secret under tls.certificate in the spec of {source}.",
    ),
    Manager(
        id="eck", part="webhook", tool="ECK", signs=named("elastic-webhook-server-cert", "elastic-operator-webhook-cert", "elastic-webhook.k8s.elastic.co", "elastic-operator.elastic-system.k8s.elastic.co"),
        confirm=by.issued_by("CN=elastic-webhook-ca"), schedule=ECK, keeps="ca", reloads=True, origin=ISSUED,
        advice="Restart StatefulSet elastic-operator, which renews its webhook's certificate and CA.",
    ),
    Manager(
        id="strimzi", part="ca", tool="Strimzi", signs=(label(by.STRIMZI_CLUSTER), Sign("owner", "kafka.strimzi.io")), kinds=SECRET, confirm=by.strimzi_ca,
        schedule=STRIMZI, keeps="ca", origin="holds a CA that {tool} generates{by}",
        advice="To renew the CA of {source} now, annotate its -ca-cert Secret with strimzi.io/force-renew=true.",
    ),
    Manager(
        id="strimzi", part="user", tool="Strimzi", signs=(Sign("owner", "KafkaUser"),), kinds=SECRET, confirm=by.strimzi_user,
        schedule=STRIMZI, keeps="ca", copies_input=True, origin=ISSUED,
        advice="Delete the Secret, and the User Operator issues it again for {source}.",
    ),
    Manager(
        id="strimzi", tool="Strimzi", signs=(Sign("owner", "kafka.strimzi.io"), Sign("owner", "core.strimzi.io")), confirm=by.strimzi,
        schedule=STRIMZI, keeps="ca", copies_input=True, reloads=True, origin=ISSUED,
        advice="Annotate the -cluster-ca-cert Secret with strimzi.io/force-renew=true, which reissues all that the CA of {source} signed.",
    ),
    Manager(
        id="kyverno", tool="Kyverno", signs=(label("cert.kyverno.io/managed-by", "kyverno"),), kinds=SECRET,
        direct_write="overwritten-later", schedule=Schedule(15 * DAY, checks_every=12 * HOUR), keeps="ca", reloads=True, origin=ISSUED,
        advice="Restart Kyverno's admission controller, or its cleanup controller for that one's Secrets, which renews what is due.",
    ),
    Manager(
        id="kyverno", part="copy", tool="Kyverno", signs=(label("webhook.kyverno.io/managed-by", "kyverno"),), kinds=WEBHOOKS,
        keeps="copies", origin=INJECTED, advice="Renew the CA in Kyverno's kyverno-tls-ca Secret, and this copy is updated too.",
    ),
    # A Secret that a user supplies may have the same name, but has no need of the CA's key.
    Manager(
        id="gatekeeper", tool="Gatekeeper", signs=(*named("gatekeeper-webhook-server-cert"), label("gatekeeper.sh/system")), kinds=SECRET,
        confirm=by.only_if(lambda found: "ca.key" in found.keys),
        direct_write="overwritten-later", schedule=Schedule(90 * DAY, checks_every=12 * HOUR), keeps="ca", reloads=True, origin=ISSUED,
        advice="Restart Deployment gatekeeper-controller-manager, which renews it if it is due.",
    ),
    Manager(
        id="gatekeeper", part="copy", tool="Gatekeeper", signs=(label("gatekeeper.sh/system"),), kinds=WEBHOOKS, confirm=by.issued_by("CN=gatekeeper-ca"),
        keeps="copies", origin=INJECTED, advice="Renew the CA in Gatekeeper's webhook Secret, and this copy is updated too.",
    ),
    # It renews at its resource's expiryOffset, by default only at expiry. The share is a guess for
    # when that resource cannot be read.
    Manager(
        id="vault-secrets-operator", tool="Vault Secrets Operator", signs=(Sign("owner", "VaultPKISecret"),), kinds=SECRET, confirm=by.resource("VaultPKISecret"),
        schedule=Schedule(share=0.05, jitter=0.05), origin=ISSUED,
        advice="Delete the Secret to have it issued again, or change the role, ttl or expiryOffset of {source}.",
    ),
    Manager(
        id="vault-secrets-operator", part="static", tool="Vault Secrets Operator", signs=(Sign("owner", "secrets.hashicorp.com"),), kinds=SECRET, confirm=by.resource(group="secrets.hashicorp.com"),
        origin="is synced by {tool}{by}", advice="Change it in Vault, at the path that {source} names.",
    ),
    # A plug-in cacerts has none of these signs: istiod only reads it.
    Manager(
        id="istiod", tool="istiod", signs=(*named("istio-ca-secret"), Sign("key", "istio-generated")), kinds=SECRET,
        direct_write="overwritten-later", schedule=Schedule(share=0.2, checks_every=2 * HOUR), keeps="ca", origin="is the self-signed root of {tool}",
        advice="Restart Deployment istiod and read its log. To use a CA of your own, create Secret cacerts beside it.",
    ),
    Manager(
        id="istiod", part="copy", tool="istiod", signs=(*named("istio-ca-root-cert"), label("istio.io/config", "true"), label("istio.io/rev")), kinds=("ConfigMap", *WEBHOOKS),
        confirm=by.only_if(lambda found: found.ref.kind in WEBHOOKS or found.keys == {"root-cert.pem"}),
        keeps="copies", reloads=True, origin=COPY, advice="Change the mesh's CA in Secret cacerts, in istiod's namespace, and this copy is updated too.",
    ),
    # Its CronJob runs every four months on certificates of a year or more, and reuses the CA.
    Manager(
        id="cilium", part="ca", tool="Cilium", signs=named("cilium-ca"), kinds=SECRET, confirm=by.only_if(lambda found: "cilium-certgen" in found.managers),
        direct_write="kept", origin="is the CA of {tool}",
        advice="Replace the CA in this Secret, then start a Job from each of Cilium's generate-certs CronJobs.",
    ),
    Manager(
        id="cilium", tool="Cilium", signs=(Sign("writer", "cilium-certgen"),), kinds=SECRET,
        direct_write="overwritten-later", schedule=Schedule(checks_every=DAY), reloads=True, origin="is issued by the certgen CronJob of {tool}",
        advice="Start a Job from CronJob hubble-generate-certs, or clustermesh-apiserver-generate-certs for Cluster Mesh.",
    ),
    Manager(
        id="kubevirt", tool="KubeVirt", signs=KUBEVIRT, kinds=SECRET,
        schedule=Schedule(share=0.2), keeps="ca", reloads=True, origin=ISSUED,
        advice="Restart Deployment virt-operator, which renews what is due, or change certificateRotateStrategy in the KubeVirt resource.",
    ),
    Manager(
        id="kubevirt", part="copy", tool="KubeVirt", signs=KUBEVIRT,
        keeps="copies", reloads=True, origin=INJECTED, advice="It changes when virt-operator renews Secret kubevirt-ca.",
    ),
    # Neither of these keeps its CA's key, so a caBundle has no original to follow.
    Manager(
        id="knative", tool="Knative's webhook library", signs=(Sign("key", "server-cert.pem"),), kinds=SECRET, confirm=BY_KNATIVE,
        direct_write="overwritten-later", schedule=KNATIVE, keeps="ca", reloads=True, origin=ISSUED,
        advice="Restart the webhook's Deployment, which renews it if it is due.",
    ),
    Manager(
        id="knative", part="bundle", tool="Knative's webhook library", signs=(CLUSTER_SCOPED,), confirm=BY_KNATIVE,
        schedule=KNATIVE, keeps="ca", origin=INJECTED, advice="Restart the webhook's Deployment, which renews its CA if it is due.",
    ),
    Manager(
        id="olm", tool="Operator Lifecycle Manager", signs=(annotation("olmcahash"), CLUSTER_SCOPED), confirm=BY_OLM,
        schedule=OLM, keeps="ca", reloads=True, origin=ISSUED,
        advice="Check certsRotateAt and the conditions of the operator's ClusterServiceVersion, and the log of Deployment olm-operator.",
    ),
    Manager(
        id="vault-injector", tool="Vault's agent injector", signs=named("vault-injector-certs"), kinds=SECRET, confirm=by.issued_by(f"CN={by.VAULT_INJECTOR_CA}"),
        direct_write="overwritten-later", schedule=HASHICORP, reloads=True, origin=ISSUED,
        advice="Restart the injector's Deployment, which makes a new CA and certificate.",
    ),
    Manager(
        id="consul", tool="Consul's webhook-cert-manager", signs=(label("managed-by", "consul-k8s"), Sign("owner", "Deployment")), kinds=SECRET,
        confirm=by.issued_by("CN=Consul Webhook Certificates CA"), schedule=HASHICORP, reloads=True, origin=ISSUED,
        advice="Restart the webhook-cert-manager Deployment, which makes a new CA and certificate.",
    ),
    Manager(
        id="spire", tool="SPIRE", signs=named("spire-bundle"), kinds=("ConfigMap",), confirm=by.spire,
        direct_write="overwritten-later", schedule=Schedule(share=0.5), keeps="ca", reloads=True, origin="is published by {tool}",
        advice="Read the log of the SPIRE server, which adds each new CA to this bundle.",
    ),
    Manager(
        id="operator", tool="an operator", signs=(Sign("owner", "*"),), confirm=by.operator,
        keeps="copies", advice="Set the new certificate in {source}.",
    ),
    Manager(
        id="flux", tool="Flux", signs=(label("kustomize.toolkit.fluxcd.io/name"), label("helm.toolkit.fluxcd.io/name")), confirm=by.flux,
        origin="is applied from Git by {tool}{by}", advice="Change it in Git.",
    ),
    Manager(
        id="argocd", tool="Argo CD", signs=(annotation(by.ARGO_TRACKING), Sign("writer", "argocd-controller")), confirm=by.argocd,
        origin="is applied from Git by {tool}{name}", advice="Change it in Git.",
    ),
    Manager(
        id="helm", part="cilium", tool="Helm", signs=named(*HUBBLE_SECRETS), kinds=SECRET, confirm=by.name_from(by.HELM_RELEASE_NAME),
        direct_write="overwritten-later", reloads=True, origin="is generated by Cilium's chart, through {tool}{name}",
        advice="Run helm upgrade on Cilium's release to reissue it, or set hubble.tls.auto.method=cronJob to have it renewed.",
    ),
    Manager(
        id="helm", tool="Helm", signs=(annotation(by.HELM_RELEASE_NAME),), confirm=by.name_from(by.HELM_RELEASE_NAME),
        direct_write="overwritten-later", origin="is installed by {tool}{name}",
        advice="Change the values of the Helm release, so that the next upgrade keeps the change.",
    ),
    Manager(
        id="terraform", tool="Terraform", signs=(Sign("writer", "Terraform"), Sign("writer", "HashiCorp")),
        direct_write="overwritten-later", origin="is applied by {tool}",
        advice="Change the Terraform configuration, so that the next apply keeps the change.",
    ),
    Manager(
        id="strimzi", part="supplied", tool="Strimzi", signs=(label(by.STRIMZI_CLUSTER),), kinds=SECRET, confirm=by.strimzi_supplied,
        direct_write="kept", origin="holds a CA of your own, which {tool} only reads{by}",
        advice="Put the renewed CA into this Secret and raise its annotation strimzi.io/ca-cert-generation, so that {source} rolls its pods.",
    ),
    Manager(
        id="kube-webhook-certgen", tool="kube-webhook-certgen", signs=(Sign("key", "cert"), Sign("writer", "kube-webhook-certgen")), confirm=by.only_if(by.is_certgens),
        direct_write="kept", origin="was created by {tool}, which does not keep the CA's private key",
        advice="Change the Secret and the webhook's caBundle together.",
    ),
    Manager(
        id="kubernetes", tool="Kubernetes", confirm=by.only_if(by.is_published_by_kubernetes),
        signs=(*named("kube-root-ca.crt", "extension-apiserver-authentication"), annotation("kubernetes.io/service-account.uid")),
        keeps="copies", origin="is published by {tool} itself", advice="It changes when the control plane's CA is rotated.",
    ),
    # These are known by their content, which is also in a Secret that a user supplies.
    Manager(
        id="eck", part="input", tool="ECK", signs=(), keeps="copies", reloads=True, origin=COPY,
        advice="Rotate {source}, and this copy is updated too.",
    ),
    Manager(
        id="strimzi", part="input", tool="Strimzi", signs=(), keeps="copies", reloads=True, origin=COPY,
        advice="Renew it in {source}, and this copy is updated too.",
    ),
    # Known only by the annotation certdash.io/renews-at-days.
    Manager(
        id="self-renewing", tool="its own process", signs=(),
        direct_write="overwritten-later", origin="is renewed by {tool}", advice="Change it through whatever renews it.",
    ),
)
# fmt: on
