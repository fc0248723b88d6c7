"""The RBAC that certdash uses. The chart grants exactly this, and the clusters page checks it."""

from typing import TypedDict

from certdash.discovery.resources import Resource


class Rule(TypedDict):
    apiGroups: list[str]
    resources: list[str]
    verbs: list[str]


def rule(group: str, resources: str, verbs: str) -> Rule:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def scan_rule(resource: Resource) -> Rule:
    return rule(resource.group, resource.plural, "list watch")


# Before Kubernetes 1.35 a WebSocket needs get, and from then on create as well.
PORT_FORWARD_RULES = [rule("", "pods/portforward", "get create")]

ROTATION_RULES = [
    # Create is for a new CA's key and the successor of an immutable object; delete undoes it.
    rule("", "secrets configmaps", "get patch create delete"),
    rule("apps", "deployments statefulsets daemonsets", "get patch"),
    rule("argoproj.io", "rollouts", "get patch"),
    rule("core.strimzi.io", "strimzipodsets", "get patch"),
    # To point them at the successor of an immutable object.
    rule("batch", "cronjobs", "get patch"),
    rule("networking.k8s.io", "ingresses", "get patch"),
    # For a stuck StatefulSet, and where an operator undoes a restart.
    rule("", "pods/eviction", "create"),
    rule("", "events", "create"),
    # Create is for a hand-over, and delete undoes it.
    rule("cert-manager.io", "certificates", "get create delete"),
    rule("cert-manager.io", "certificaterequests", "get list create delete"),
    rule("cert-manager.io", "certificates/status", "update"),
    rule("external-secrets.io", "externalsecrets", "get patch"),
    # To tell which folder of a repository is applied where.
    rule("kustomize.toolkit.fluxcd.io", "kustomizations", "list"),
    rule("argoproj.io", "applications", "list"),
    # The rest are cluster-wide. Only a change of CA writes a caBundle.
    rule(
        "admissionregistration.k8s.io",
        "validatingwebhookconfigurations mutatingwebhookconfigurations",
        "get patch",
    ),
    rule("apiregistration.k8s.io", "apiservices", "get patch"),
    rule("trust.cert-manager.io", "bundles", "get patch"),
    rule("apiextensions.k8s.io", "customresourcedefinitions", "get patch"),
]

# Before a CA changes, every kind is searched for it.
SEARCH_RULES = [rule("*", "*", "list")]
