"""A lab cluster filled to the shape of a production one.

    python -m benchmarks.fleet [--namespaces 250] [--rsa]    prints its kubeconfig; Ctrl-C stops it

Each namespace gets 4 Deployments with 3 pods each, a TLS Secret per Deployment (one is a copy
of a shared wildcard), an Ingress, plain settings and 5 Helm release Secrets. Every fourth
namespace also gets a 150-root trust bundle.
"""

import argparse
import math
import random
import signal
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa

from certdash.lab.api import Json
from certdash.lab.certs import Key, Pair, issue, rsa_key
from certdash.lab.cluster import Lab
from certdash.lab.controlplane import control_plane
from certdash.lab.manifests import b64, config_map, ingress, manifest, owned_by, secret, workload
from certdash.lab.node import NODE, running_status

APPS = ("web", "api", "worker", "queue")


class RsaKeys:
    """Distinct 2048-bit keys, paired up from a few primes: generating each takes far longer."""

    def __init__(self, count: int) -> None:
        numbers = [rsa_key().private_numbers() for _ in range(math.isqrt(count) + 1)]
        self.primes = iter([(a.p, b.q) for a in numbers for b in numbers])

    def take(self) -> Key:
        p, q = next(self.primes)
        d = rsa.rsa_recover_private_exponent(65537, p, q)
        crt = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
        numbers = rsa.RSAPrivateNumbers(p, q, d, *crt, rsa.RSAPublicNumbers(65537, p * q))
        return numbers.private_key(unsafe_skip_rsa_key_validation=True)


class Fleet:
    def __init__(self, lab: Lab, rsa_keys: RsaKeys | None) -> None:
        self.lab, self.rsa_keys = lab, rsa_keys
        self.root = self.issue("Fleet Root", 3000, ca=True)
        self.intermediate = self.issue("Fleet Issuing CA", 900, self.root, ca=True)
        self.wildcard = self.issue("*.shop.example", 20, self.intermediate)
        roots = [self.issue(f"Bundled Root {n}", 400 + 30 * n, ca=True) for n in range(150)]
        self.bundle = b"".join(root.pem for root in roots)

    def issue(self, name: str, days: int, issuer: Pair | None = None, ca: bool = False) -> Pair:
        return issue(name, days, issuer, ca=ca, key=self.rsa_keys and self.rsa_keys.take())

    def certificates(self, index: int, rng: random.Random) -> Iterator[Json]:
        namespace = f"team-{index}"
        yield config_map(namespace, "kube-root-ca.crt", {"ca.crt": self.root.pem})
        if index % 4 == 0:
            yield config_map(namespace, "trust-bundle", {"ca-bundle.crt": self.bundle})
        for app in APPS:
            host, days = f"{app}.{namespace}.svc", rng.randint(-10, 360)
            leaf = self.wildcard if app == "web" else self.issue(host, days, self.intermediate)
            yield secret(namespace, f"{app}-tls", leaf.tls(self.intermediate, ca=self.root))

    def fill_namespace(self, index: int) -> None:
        namespace, rng, create = f"team-{index}", random.Random(index), self.lab.create
        create(manifest("Namespace", "", namespace, {}))
        create(config_map(namespace, "settings", {"app.conf": "option = value\n" * 300}))
        create(secret(namespace, "database", {"password": rng.randbytes(24)}))
        for revision in range(5):
            name, release = f"sh.helm.release.v1.shop.v{revision}", b64(rng.randbytes(45_000))
            create(secret(namespace, name, {"release": release}) | {"type": "helm.sh/release.v1"})
        for holder in self.certificates(index, rng):
            create(holder)
        for app in APPS:
            self.run(namespace, app)
        create(ingress(namespace, "web", f"{namespace}.shop.example", "web-tls"))

    def run(self, namespace: str, app: str) -> None:
        """Write what the controllers would: they are off, so that they take no CPU."""
        deployment = workload(namespace, app, {f"{app}-tls": "/etc/tls"}, replicas=3)
        template = deployment["spec"]["template"]
        settings = [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(12)]
        template["spec"]["containers"][0]["env"] = settings

        def child(owner: Json, kind: str, name: str, spec: Json, **meta: Json) -> Json:
            body = manifest(kind, namespace, name, {"spec": spec}, **meta)
            body["metadata"]["ownerReferences"] = owned_by(owner)
            return self.lab.create(body)

        replicas = child(self.lab.create(deployment), "ReplicaSet", f"{app}-1", deployment["spec"])
        for n in range(3):
            name, spec = f"{app}-1-{n}", template["spec"] | {"nodeName": NODE}
            child(replicas, "Pod", name, spec, **template["metadata"])
            status = {"status": running_status(spec, ready=True)}
            self.lab.patch("Pod", namespace, f"{name}/status", status)


def fill(lab: Lab, namespaces: int = 250, *, rsa: bool = False) -> None:
    """The lab must have been started with controllers=False."""
    fleet = Fleet(lab, RsaKeys(3 * namespaces + 153) if rsa else None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fleet.fill_namespace, range(namespaces)))


@contextmanager
def running_fleet(namespaces: int = 250, *, rsa: bool = False) -> Iterator[Lab]:
    with (
        tempfile.TemporaryDirectory(prefix="certdash-fleet-") as folder,
        control_plane(Path(folder), name="fleet", controllers=False) as lab,
    ):
        fill(lab, namespaces, rsa=rsa)
        yield lab


def main() -> None:
    parser = argparse.ArgumentParser(description="Start a lab and fill it with a fleet.")
    parser.add_argument("--namespaces", type=int, default=250)
    parser.add_argument("--rsa", action="store_true", help="RSA 2048 keys in place of P-256")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_fleet(args.namespaces, rsa=args.rsa) as lab:
        print(lab.kubeconfig, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
