"""What the cluster holds: one namespace with faults to find, and one with Secrets to rotate."""

import secrets
from dataclasses import dataclass

from cryptography import x509

from certdash.lab import manifests
from certdash.lab.processes import wait_for
from tests import certs

FAULTS = {
    *("expired", "expiring", "chain-expires-first", "not-yet-valid", "key-mismatch", "weak-key"),
    *("unreadable", "locked-keystore", "name-mismatch", "missing-secret", "stale-pods"),
    *("policy-violation", "rotation-reverted"),
}


def tls(issued, **more):
    return {"tls.crt": issued.chain_pem, "tls.key": issued.key_pem, **more}


class Cluster:
    def __init__(self, lab, monkeypatch, stack):
        self.lab, self.stuck_apps, self.targets = lab, set(), {}
        self.watched, self.rotated = (f"test-{secrets.token_hex(4)}" for _ in range(2))
        for namespace in (self.watched, self.rotated):
            lab.ensure_namespace(namespace)
            stack.callback(lab.remove_namespace, namespace)
        self.flags = ["--kubeconfig", lab.kubeconfig]
        self.scope = [*self.flags, "--namespace", self.watched, "--namespace", self.rotated]
        monkeypatch.setattr(lab, "start_pod", self.becomes_ready)

    def becomes_ready(self, pod):
        return pod["metadata"].get("labels", {}).get("app") not in self.stuck_apps

    def add_certificate(self, name, days, issuer=None, **options):
        """In the watched namespace, for the host NAME.test."""
        issued = certs.issue(f"{name}.test", days, issuer, **options)
        self.lab.create(manifests.secret(self.watched, name, tls(issued)))

    def add_faults(self):
        namespace, ca = self.watched, certs.authority("Shop CA")
        brief_ca = certs.authority("Brief CA", 20, ca)
        for name, days in (("expired", -2), ("expiring", 5), ("snoozed", 12), ("renewed", 6)):
            self.add_certificate(name, days, ca)
        self.add_certificate("outlives-its-ca", 200, brief_ca)
        self.add_certificate("early", 100, ca, lifetime=90)
        self.add_certificate("weak", 200, ca, key=certs.rsa_key(1024))
        self.add_certificate("too-long", 900, ca)
        leaf, other = (certs.issue(f"{name}.test", 200, ca) for name in ("leaf", "other"))
        contents = {
            "mismatched": tls(leaf) | {"tls.key": other.key_pem},
            "damaged": tls(leaf) | {"tls.crt": leaf.pem[:200]},
            "locked": {"keystore.p12": other.pkcs12("an unknown password")},
            "only-a-ca": {"tls.crt": "", "tls.key": "", "ca.crt": ca.pem},
        }
        for name, data in contents.items():
            self.lab.create(manifests.secret(namespace, name, data))
        from_helm = {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": "shop"},
        }
        self.lab.create(manifests.secret(namespace, "from-helm", tls(other), **from_helm))
        self.lab.create(manifests.ingress(namespace, "shop", "shop.test", "from-helm"))
        self.lab.create(manifests.ingress(namespace, "lost", "lost.test", "absent"))
        self.lab.create(manifests.workload(namespace, "shop", {"renewed": "/tls"}, replicas=1))
        self.lab.wait_for_rollout(namespace, "shop")

    def replace(self, namespace, name, issued):
        data = {"data": issued.secret_data()}
        self.lab.patch("Secret", namespace, name, data)

    def add_many_certificates(self):
        """In a cluster this large, the pages leave all planning to a worker."""
        pem = certs.authority("Much copied CA").pem
        data = {f"{number}.crt": pem for number in range(501)}
        self.lab.create(manifests.config_map(self.rotated, "many", data))

    def add_target(self, name, *, deployed=False, namespace=""):
        ca = certs.authority(f"CA of {name}")
        old, upload = (certs.issue(f"{name}.test", days, ca) for days in (200, 300))
        extra_ca = certs.authority(f"Second CA of {name}")
        target = Target(self, namespace or self.rotated, name, ca, old, upload, extra_ca)
        target.create(deployed)
        self.targets[name] = target
        return target


@dataclass
class Target:
    """The Secret NAME, its CA in the Secret NAME-ca, and that CA in the ConfigMap NAME-trust."""

    cluster: Cluster
    namespace: str
    name: str
    ca: certs.Issued
    old: certs.Issued
    upload: certs.Issued
    extra_ca: certs.Issued
    rotation: int = 0  # the id of the rotation that the release made for it

    def create(self, deployed):
        self.lab, namespace, name = self.cluster.lab, self.namespace, self.name
        self.lab.create(manifests.secret(namespace, name, tls(self.old)))
        self.lab.create(manifests.secret(namespace, f"{name}-ca", tls(self.ca)))
        self.lab.create(manifests.config_map(namespace, f"{name}-trust", {"ca.crt": self.ca.pem}))
        if deployed:
            self.lab.create(manifests.workload(namespace, name, {name: "/tls"}, replicas=1))

    def data(self, suffix=""):
        return self.lab.secret_data(self.namespace, self.name + suffix)

    def certificate(self, suffix=""):
        return x509.load_pem_x509_certificate(self.data(suffix)["tls.crt"])

    def trusted(self):
        bundle = self.lab.get("ConfigMap", self.namespace, f"{self.name}-trust")["data"]["ca.crt"]
        return x509.load_pem_x509_certificates(bundle.encode())

    def restarts(self):
        return self.lab.get("Deployment", self.namespace, self.name)["metadata"]["generation"] - 1

    def unready_pods(self):
        return [
            pod["metadata"]["name"]
            for pod in self.lab.pods(self.namespace, self.name)
            if any(each["status"] == "False" for each in pod["status"].get("conditions", ()))
        ]

    def wait_until_stuck(self):
        wait_for(self.unready_pods, f"a new pod of {self.name}")

    def let_pods_start(self):
        self.cluster.stuck_apps.discard(self.name)
        for name in self.unready_pods():
            self.lab.delete("Pod", self.namespace, name)
