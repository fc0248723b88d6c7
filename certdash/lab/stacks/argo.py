"""Argo CD under its operator, which trusts Git servers through ConfigMaps."""

from certdash.lab.cluster import Lab
from certdash.lab.manifests import config_map, manifest, owned_by, workload
from certdash.lab.stacks.stack import Stack

NAMESPACE = "argocd"
SCM_CONFIG_MAP = "argocd-appset-gitlab-scm-tls-certs-cm"
HOSTS_CONFIG_MAP = "argocd-tls-certs-cm"


def argocd(lab: Lab, *, days: float = 900, empty_hosts: bool = False) -> Stack:
    """Pairs: scm-ca, which has `days` left, and git-ca. `empty_hosts` leaves git-ca unused."""
    stack = Stack(lab, "manager")
    scm_ca = stack.issue("scm-ca", "Example GitLab CA", days, ca=True, lifetime=1825)
    git_ca = stack.issue("git-ca", "Example Git CA", 1500, ca=True, lifetime=1825)
    spec = {"applicationSet": {"scmRootCAConfigMap": SCM_CONFIG_MAP}}
    resource = manifest("ArgoCD", NAMESPACE, "argocd", {"spec": spec})
    owners = owned_by(stack.add_custom("argoproj.io/v1beta1", resource, "kubectl-create"))

    hosts = {} if empty_hosts else {"git.example.com": git_ca.pem}
    stack.add(config_map(NAMESPACE, SCM_CONFIG_MAP, {"cert": scm_ca.pem}), "kubectl-create")
    stack.add(config_map(NAMESPACE, HOSTS_CONFIG_MAP, hosts, ownerReferences=owners))
    common = {HOSTS_CONFIG_MAP: "/app/config/tls"}
    for name, mounts in (
        ("argocd-applicationset-controller", common | {SCM_CONFIG_MAP: "/app/tls/scm/cert"}),
        ("argocd-repo-server", common),
        ("argocd-server", common),
    ):
        stack.add(workload(NAMESPACE, name, None, mounts, replicas=1, ownerReferences=owners))
    return stack.settled()
