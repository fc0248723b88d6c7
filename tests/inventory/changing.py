"""A cluster with no API server, and random changes to it that often reach across namespaces."""

import datetime as dt
import functools

from cryptography.hazmat.primitives.serialization import Encoding

from certdash.discovery.collector import Collector
from certdash.discovery.decoding import decode_document
from certdash.discovery.manifests import resource_of
from certdash.discovery.parts import Watched
from certdash.discovery.recognition import REFLECTS
from certdash.discovery.records import DATAPLANE_MODE
from certdash.discovery.snapshot import Gap, Probe, Ref
from certdash.lab.certs import issue
from certdash.lab.manifests import config_map, ingress, manifest, secret, service, workload
from certdash.lab.offline import OfflineLab
from certdash.lab.stacks.stack import webhook_configuration
from certdash.pki.certificates import parse_certificate
from certdash.pki.reading import Reader
from tests.discovery.builders import controlled_by, custom, running_pod

TENANTS = [f"t{number}" for number in range(7)]
SECRETS = ("a-tls", "client-tls")
GATEWAY, CERT_MANAGER = "gateway.networking.k8s.io/v1", "cert-manager.io/v1"


class Offline:
    def __init__(self, *stacks):
        self.collector, self.reader = Collector("prod"), Reader()
        self.objects, self.gaps, self.now = {}, [], dt.datetime.now(dt.UTC)
        lab = OfflineLab()
        for stack in stacks:
            stack(lab)
        self.put(*lab.objects)

    def put(self, *documents):
        for document in documents:
            if resource := resource_of(document):
                ref, records = decode_document(resource, document, self.reader)
                self.objects[resource, ref] = records
                self.collector.put(resource, ref, records)

    def watched(self):
        return Watched(self.collector.snapshot(self.gaps), self.collector.locations)

    def scanned(self):
        collector = Collector("prod")
        for (resource, ref), records in self.objects.items():
            collector.put(resource, ref, records)
        return collector.snapshot(self.gaps)


@functools.cache
def families():
    """Each is a list of chains, whose first certificate signs."""
    root = issue("Shop Root", 25, ca=True)
    renewed = issue("Shop Root", 900, ca=True, key=root.key)
    issuing = issue("Shop Issuing CA", 15, root, ca=True)
    longer = issue("Shop Issuing CA", 400, root, ca=True, key=issuing.key)
    return [
        [(root,), (renewed,), (issuing, root), (longer, root)],
        [(issue("Billing CA", days, ca=True),) for days in (10, 500)],
        [(issue("ca", days, ca=True),) for days in (20, 600)],
        [(issue("Chart CA", 20 + days, ca=True),) for days in range(6)],
        [(issue("Plain Root", 12, ca=True, lifetime=9000),)],
    ]


@functools.cache
def stock():
    return b"".join(issue(f"Public {n}", 4000, ca=True, lifetime=9000).pem for n in range(20))


def parsed(*pairs):
    return tuple(parse_certificate(each.cert.public_bytes(Encoding.DER)) for each in pairs)


class Changing(Offline):
    def __init__(self, rng, *stacks):
        super().__init__(*stacks)
        self.rng, self.pick = rng, rng.choice
        self.chains = [
            each
            for family in rng.sample(families(), self.pick([1, 1, 2]), counts=[5, 1, 1, 1, 2])
            for each in family
        ]
        self.issued, self.deleted = [self.new_leaf()], []
        rare = [self.ca, self.bundle, self.certificate, self.issuer, self.gateway, self.webhook]
        rare += [self.mesh, self.mirror, self.trust_bundle, self.ingress, self.gap, self.restore]
        usual = [self.renewal, self.renewal, self.pods, self.delete, self.bundle]
        self.kinds = [*usual, *rng.sample(rare, 5)]

    def change(self):
        kind, namespace = self.pick(self.kinds), self.pick(TENANTS)
        kind(namespace)
        return kind.__name__, namespace

    def maybe(self, chance=0.5):
        return self.rng.random() < chance

    def new_leaf(self):
        chain = self.pick(self.chains) if self.maybe(0.9) else ()
        names = ["shop.test", *(f"hook.{each}.svc" for each in TENANTS[:3])]
        days = self.pick([-1, 5, 300, 300])
        return issue(self.pick(["shop.test", "other"]), days, *chain[:1], names=names), chain

    def annotations(self, name):
        by_cert_manager = {"cert-manager.io/certificate-name": name}
        declared = [{"certdash.io/renews-at-days": "2"}, {"certdash.io/ignore": "on its way out"}]
        return self.pick([{}, {}, by_cert_manager, by_cert_manager, *declared])

    def renewal(self, namespace, **annotations):
        if self.maybe(0.6):
            self.issued.append(self.new_leaf())
        (leaf, chain), name = self.pick(self.issued[-3:]), self.pick(SECRETS)
        ca = self.pick([None, None, *chain[-1:], self.pick(self.chains)[-1]])
        data = leaf.tls(*chain[: self.pick([0, 1])], ca=ca)
        self.put(secret(namespace, name, data, annotations=annotations or self.annotations(name)))

    def mirror(self, namespace):
        self.renewal(namespace, **{REFLECTS: f"{self.pick(TENANTS[:2])}/a-tls"})

    def ca(self, namespace):
        data = self.pick(self.chains)[0].tls()
        self.put(secret(namespace, "ca", data, annotations=self.annotations("ca")))

    def bundle(self, namespace):
        entries = [self.pick(self.pick(self.chains)) for _ in range(self.pick([1, 1, 2]))]
        entries = [self.pick(self.issued)[0]] if self.maybe(0.1) else entries
        text = b"".join(each.pem for each in entries) + (stock() if self.maybe(0.3) else b"")
        self.put(config_map(namespace, "trust", {"ca.crt": text}))

    def pods(self, namespace):
        app = self.pick(["web", "api"])
        secrets = {name: f"/{name}" for name in SECRETS if self.maybe()}
        maps = {name: f"/{name}" for name in ("trust", "istio-ca-root-cert") if self.maybe()}
        deployment = workload(namespace, app, secrets, maps)
        started = f"{self.now + dt.timedelta(hours=self.pick([-1, -1, 1])):%FT%TZ}"
        meta = {"ownerReferences": controlled_by("Deployment", app), "labels": {"app": app}}
        spec = deployment["spec"]["template"]["spec"]
        self.put(deployment, running_pod(f"{app}-0", spec, started, namespace, **meta))

    def certificate(self, namespace):
        name = self.pick([*SECRETS, "ca"])
        spec = {"secretName": name, "issuerRef": {"name": "ca", "kind": "ClusterIssuer"}}
        due = {"renewalTime": f"{self.now + dt.timedelta(days=self.pick([-3, 1, 2])):%FT%TZ}"}
        issuing = {"type": "Issuing", "status": "True", "lastTransitionTime": f"{self.now:%FT%TZ}"}
        status = self.pick([due, due, {"lastFailureTime": "then"}, {"conditions": [issuing]}])
        self.issuer(namespace, "True")
        self.put(custom(CERT_MANAGER, "Certificate", namespace, name, spec, status))

    def issuer(self, namespace, ready=""):
        status = {
            "conditions": [{"type": "Ready", "status": ready or self.pick(["True", "False"])}]
        }
        spec = {"ca": {"secretName": "ca"}}
        self.put(custom(CERT_MANAGER, "ClusterIssuer", "", "ca", spec, status))
        if not ready:
            controller = workload(self.pick(TENANTS[:2]), "cert-manager")
            container = controller["spec"]["template"]["spec"]["containers"][0]
            container["args"] = ["--cluster-resource-namespace=$(POD_NAMESPACE)"]
            self.put(controller)

    def ingress(self, namespace):
        self.put(ingress(namespace, "web", self.pick(["shop.test", "else.test"]), "a-tls"))

    def gateway(self, namespace):
        home, host = self.pick(TENANTS), self.pick(["shop.test", "else.test"])
        tls = {"certificateRefs": [{"name": "a-tls", "namespace": home}]}
        spec = {"listeners": [{"hostname": host, "tls": tls}]}
        self.put(custom(GATEWAY, "Gateway", namespace, "web", spec))
        source = {"group": GATEWAY.partition("/")[0], "kind": "Gateway", "namespace": namespace}
        if self.maybe(0.7):
            spec = {"from": [source], "to": [{"group": "", "kind": "Secret"}]}
            self.put(custom(GATEWAY, "ReferenceGrant", home, namespace, spec))
        if self.maybe(0.3):
            server = {"hosts": [host], "tls": {"mode": "SIMPLE", "credentialName": "a-tls"}}
            spec = {"selector": {"app": "api"}, "servers": [server]}
            self.put(custom("networking.istio.io/v1", "Gateway", namespace, "mesh", spec))

    def webhook(self, namespace):
        home, ca = self.pick(TENANTS[:3]), self.pick([None, *self.pick(self.chains)])
        backend = {"namespace": home, "name": "hook"}
        hook = webhook_configuration("Validating", home, "hook.test", backend, {}, ca)
        self.put(hook, service(home, "hook", "web"))

    def mesh(self, namespace):
        chain = self.pick(self.chains)
        if self.maybe(0.3):
            data = {"ca-cert.pem": chain[0].pem, "ca-key.pem": chain[0].key_pem}
            data |= {"root-cert.pem": chain[-1].pem}
            self.put(secret(self.pick(["istio-system", namespace]), "cacerts", data))
        elif self.maybe(0.2):
            labels = {DATAPLANE_MODE: self.pick(["ambient", "none"])}
            self.put(manifest("Namespace", "", namespace, {}, labels=labels))
        else:
            data, labels = {"root-cert.pem": chain[-1].pem}, {"istio.io/config": "true"}
            self.put(config_map(namespace, "istio-ca-root-cert", data, labels=labels))

    def trust_bundle(self, namespace):
        spec = {"trustBundle": self.pick(self.chains)[-1].pem.decode()}
        self.put(custom("certificates.k8s.io/v1beta1", "ClusterTrustBundle", "", "all", spec))
        pod = workload(namespace, "job", {"unused": "/trust"})["spec"]["template"]["spec"]
        projected = {"sources": [{"clusterTrustBundle": {"name": "all", "path": "ca.pem"}}]}
        pod["volumes"] = [{"name": "volume-0", "projected": projected}]
        self.put(running_pod("job", pod, "2020-01-01T00:00:00Z", namespace))

    def gap(self, namespace):
        kind = self.pick(["Secret", "Pod", "Deployment", "ConfigMap"])
        self.gaps = [] if self.gaps else [Gap(kind, self.pick(["", namespace]), "It is forbidden.")]

    def delete(self, namespace):
        """One object, perhaps a stack's, or a tenant's every object."""
        doomed = [self.pick(list(self.objects))] if self.objects else []
        if self.maybe(0.1):
            doomed = [key for key in self.objects if key[1].namespace == namespace]
        for key in doomed:
            self.deleted.append((key, self.objects.pop(key)))
            self.collector.remove(*key)

    def restore(self, namespace):
        if self.deleted:
            key, self.objects[key] = self.pick(self.deleted)
            self.collector.put(*key, self.objects[key])

    def probes(self, namespace):
        """What a job that probed the namespace may have seen."""

        def seen(purpose, ref, parent, **fields):
            leaf, chain = self.pick(self.issued[-4:])
            sent = parsed(leaf, *chain[: self.pick([0, 1])])
            at = self.now + dt.timedelta(minutes=self.pick([0, 10]))
            fields |= {"certificates": sent, "checked_at": at, "served_at": at}
            return Probe(purpose, ref, 443, parent=parent, service_port=443, **fields)

        pod, controller = Ref("Pod", namespace, "web-0"), Ref("Pod", TENANTS[0], "web-0")
        stored = Ref("Secret", self.pick([namespace, *TENANTS[:2]]), "a-tls")
        route = Ref("Gateway", namespace, "web")
        found = [
            seen("pod", pod, Ref("Deployment", namespace, "web")),
            seen("webhook", pod, Ref("Service", namespace, "hook")),
            seen("host", controller, route, server_name="shop.test", secret=stored),
        ]
        return [each for each in found if self.maybe(0.6)]
