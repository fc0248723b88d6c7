"""Stands in for cert-manager's CA, ACME and self-signed issuers, and for trust-manager.

What it writes, and in which order, follows cert-manager 1.21 and trust-manager 0.24.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from certdash.lab import cert_manager_signing as signing
from certdash.lab.api import Json, LabError
from certdash.lab.cert_manager_signing import Failed
from certdash.lab.certs import Key, Pair
from certdash.lab.cluster import Lab
from certdash.lab.manifests import b64, config_map, owned_by, secret
from certdash.lab.node import timestamp

HOME = "cert-manager"  # where ClusterIssuers and Bundles find their Secrets
PEM_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
UP_TO_DATE = "Certificate is up to date and has not expired"


def true_condition(resource: Json, kind: str, reason: str, message: str = "") -> Json:
    when = {"observedGeneration": resource["metadata"]["generation"]}
    when["lastTransitionTime"] = timestamp()
    return {"type": kind, "status": "True", "reason": reason, "message": message, **when}


def has_condition(resource: Json, kind: str) -> bool:
    wanted = kind, "True", resource["metadata"]["generation"]
    conditions = resource.get("status", {}).get("conditions", [])
    return wanted in [(c["type"], c["status"], c.get("observedGeneration")) for c in conditions]


def place(resource: Json) -> tuple[str, str, str]:
    meta = resource["metadata"]
    return resource["kind"], meta.get("namespace", ""), meta["name"]


def issuer_of(resource: Json) -> tuple[str, str, str]:
    named = resource["spec"].get("issuerRef", {})
    kind = named.get("kind", "Issuer")
    return (
        kind,
        resource["metadata"]["namespace"] if "Cluster" not in kind else "",
        named.get("name", ""),
    )


class CertManager:
    """Acts on the given resources and on what asks their issuers, so that it can share a lab."""

    def __init__(self, lab: Lab, resources: Sequence[Json]) -> None:
        self.lab, self.resources = lab, resources
        # "Approved", "Denied", or "" to leave a CertificateRequest waiting.
        self.approve: Callable[[Json], str] = lambda request: "Approved"
        self.before_signing: Callable[[Json], None] = lambda resource: None  # may raise Failed

    def reconcile(self) -> None:
        acts: dict[str, Callable[[Json], None]] = {
            "Issuer": self.verify,
            "ClusterIssuer": self.verify,
            "Certificate": self.issue,
            "CertificateRequest": self.answer,
            "Bundle": self.sync,
        }
        for each in [*self.resources, *self.asking()]:
            if each["kind"] in acts and (current := self.lab.find(*place(each))):
                try:
                    acts[each["kind"]](current)
                except LabError as error:
                    if error.status not in (404, 409):  # else the next round tries again
                        raise

    def asking(self) -> Iterator[Json]:
        given = set(map(place, self.resources))
        for kind in ("CertificateRequest", "Certificate"):
            listing = self.lab.find(kind, "", "") if kind in self.lab.api_versions else None
            for each in listing["items"] if listing else ():
                is_new = place(each) not in given and "deletionTimestamp" not in each["metadata"]
                if is_new and issuer_of(each) in given:
                    yield each

    def set_status(self, resource: Json, status: Json, manager: str) -> Json:
        path = f"{self.lab.path(*place(resource))}/status"
        return self.lab.call("PUT", path, resource | {"status": status}, manager)

    def values(self, kind: str, namespace: str, name: str) -> dict[str, bytes]:
        data = self.lab.get(kind, namespace, name)["data"]
        read: Callable[[str], bytes] = base64.b64decode if kind == "Secret" else str.encode
        return {key: read(value) for key, value in data.items()}

    def pair(self, namespace: str, name: str) -> Pair:
        data = self.values("Secret", namespace, name)
        key = cast(Key, load_pem_private_key(data["tls.key"], None))
        return Pair(x509.load_pem_x509_certificate(data["tls.crt"]), key)

    def verify(self, issuer: Json) -> None:
        if not has_condition(issuer, "Ready"):
            why = ("KeyPairVerified", "Signing CA verified") if "ca" in issuer["spec"] else ()
            ready = true_condition(issuer, "Ready", *why or ("IsReady",))
            manager = f"cert-manager-{issuer['kind'].lower()}s"
            self.set_status(issuer, {"conditions": [ready]}, manager)

    def issue(self, certificate: Json) -> None:
        (_, namespace, name), spec = place(certificate), certificate["spec"]
        status = certificate.get("status", {})
        revision, manager = status.get("revision", 0), "cert-manager-certificates-issuing"
        # Whichever generation the condition was set for.
        conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
        if conditions.get("Issuing") != "True":
            if not status and self.is_adopted(namespace, spec):
                ready = true_condition(certificate, "Ready", "Ready", UP_TO_DATE)
                self.set_status(certificate, {"conditions": [ready]}, manager)
            elif not status:
                issuing = true_condition(certificate, "Issuing", "DoesNotExist")
                self.issue(self.set_status(certificate, {"conditions": [issuing]}, manager))
            return
        keeps_key = revision and spec.get("privateKey", {}).get("rotationPolicy") == "Never"
        key = self.pair(namespace, spec["secretName"]).key if keeps_key else signing.new_key(spec)
        try:
            chain, ca = self.sign(certificate, signing.request_for(spec, key), key)
        except Failed as error:
            why = f"The certificate request has failed to complete and will be retried: {error}"
            failed = true_condition(certificate, "Issuing", "Failed", why) | {"status": "False"}
            status |= {"conditions": [failed], "lastFailureTime": timestamp()}
            self.set_status(certificate, status, manager)
            return
        source = spec.get("keystores", {}).get("pkcs12", {}).get("passwordSecretRef")
        password = (
            self.values("Secret", namespace, source["name"])[source["key"]] if source else b""
        )
        said = {
            "certificate-name": name,
            "common-name": spec.get("commonName", ""),
            "alt-names": ",".join(spec.get("dnsNames", [])),
            **dict.fromkeys(("ip-sans", "uri-sans"), ""),
            **{f"issuer-{f}": spec["issuerRef"].get(f, "") for f in ("name", "kind", "group")},
        }
        marks = {
            "labels": {"controller.cert-manager.io/fao": "true"},
            "annotations": {f"cert-manager.io/{key}": value for key, value in said.items()},
        }
        data = signing.secret_data(spec, key, chain, ca, password)
        self.lab.apply(secret(namespace, spec["secretName"], data, **marks), manager)
        leaf = x509.load_pem_x509_certificate(chain)
        start, end = leaf.not_valid_before_utc, leaf.not_valid_after_utc
        status = {
            "conditions": [true_condition(certificate, "Ready", "Ready", UP_TO_DATE)],
            "notBefore": timestamp(start),
            "notAfter": timestamp(end),
            "renewalTime": timestamp(end - (end - start) / 3),
            "revision": revision + 1,
        }
        self.set_status(certificate, status, manager)

    def is_adopted(self, namespace: str, spec: Json) -> bool:
        """A Secret with no annotation counts as an Issuer's, so only a ClusterIssuer issues."""
        is_own = spec["issuerRef"].get("kind", "Issuer") == "Issuer"
        return is_own and bool(self.lab.find("Secret", namespace, spec["secretName"]))

    def answer(self, request: Json) -> None:
        conditions = request.get("status", {}).get("conditions", [])
        if conditions or not (verdict := self.approve(request)):
            return
        status: Json = {}
        ready = true_condition(request, "Ready", "Issued", "Certificate fetched from issuer")
        try:
            if verdict == "Denied":
                raise Failed("The CertificateRequest was denied by an approval controller")
            csr = x509.load_pem_x509_csr(base64.b64decode(request["spec"]["request"]))
            chain, ca = self.sign(request, csr)
            status = {"certificate": b64(chain)} | ({"ca": b64(ca)} if ca else {})
        except Failed as error:
            reason = "Denied" if verdict == "Denied" else "Failed"
            ready |= {"status": "False", "reason": reason, "message": str(error)}
        decided = true_condition(request, verdict, "policy.cert-manager.io", f"{verdict} by policy")
        status["conditions"] = [decided, ready]
        self.set_status(request, status, "cert-manager-certificaterequests-issuer-ca")

    def sign(
        self, resource: Json, request: x509.CertificateSigningRequest, key: Key | None = None
    ) -> tuple[bytes, bytes]:
        """The chain, and the CA. An ACME issuer signs with the pair in its account's Secret."""
        self.before_signing(resource)
        spec, (kind, scope, name) = resource["spec"], issuer_of(resource)
        issuer = self.lab.get(kind, scope, name)["spec"]
        if "selfSigned" in issuer:
            if key is None:
                raise Failed('Annotation "cert-manager.io/private-key-secret-name" missing')
            pem = signing.sign(request, spec, key).public_bytes(Encoding.PEM)
            return pem, pem
        is_acme = "acme" in issuer
        name = (
            issuer["acme"]["privateKeySecretRef"]["name"] if is_acme else issuer["ca"]["secretName"]
        )
        ca, above = self.pair(scope or HOME, name), self.values("Secret", scope or HOME, name)
        chain = signing.sign(request, spec, ca, is_acme).public_bytes(Encoding.PEM)
        chain += b"" if ca.cert.subject == ca.cert.issuer else above["tls.crt"]
        return chain, b"" if is_acme else above.get("ca.crt", ca.pem)

    def sync(self, bundle: Json) -> None:
        name, target = bundle["metadata"]["name"], bundle["spec"]["target"]
        blocks = {block for value in self.sources(bundle) for block in PEM_BLOCK.findall(value)}
        content = b"\n".join(sorted(blocks))  # with no final line break
        hashed = {"trust.cert-manager.io/hash": hashlib.sha256(content).hexdigest()}
        marks = {
            "labels": {"trust.cert-manager.io/bundle": name},
            "annotations": hashed,
            "ownerReferences": [owner | {"blockOwnerDeletion": True} for owner in owned_by(bundle)],
        }
        (selector,) = target["namespaceSelector"]["matchExpressions"]
        for namespace in selector["values"]:
            copy = config_map(namespace, name, {target["configMap"]["key"]: content}, **marks)
            if (self.lab.find(*place(copy)) or {}).get("data") != copy["data"]:
                self.lab.apply(copy, "trust-manager")
        if not has_condition(bundle, "Synced"):
            synced = true_condition(bundle, "Synced", "Synced", "Successfully synced Bundle")
            self.set_status(bundle, {"conditions": [synced]}, "trust-manager")

    def sources(self, bundle: Json) -> Iterator[bytes]:
        for source in bundle["spec"]["sources"]:
            yield source.get("inLine", "").encode()
            for kind, field in (("Secret", "secret"), ("ConfigMap", "configMap")):
                if named := source.get(field):
                    yield self.values(kind, HOME, named["name"])[named["key"]]
