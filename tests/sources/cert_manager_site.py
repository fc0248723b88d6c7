"""A site whose namespace has a cert-manager CA issuer."""

from certdash.lab import manifests
from certdash.lab.cert_manager import HOME, CertManager

API = "cert-manager.io/v1"


def define_kinds(lab):
    for kind in ("Issuer", "Certificate", "CertificateRequest", "ClusterIssuer"):
        lab.define(API, kind, namespaced=kind != "ClusterIssuer")
    lab.ensure_namespace(HOME)


class Issuers(CertManager):
    """The stand-in, with a record of what it was asked to sign."""

    def __init__(self, site):
        super().__init__(site.lab, [])
        self.site, self.asked = site, []
        self.before_signing = self.asked.append

    def add(self, name, ca, kind="Issuer", spec=None, **meta):
        """Returns the name that certdash knows it by."""
        site = self.site
        name = name if kind == "Issuer" else f"{site.namespace}-{name}"
        home, scope = (site.namespace,) * 2 if kind == "Issuer" else (HOME, "")
        if ca:
            data = {"tls.crt": ca.chain_pem, "tls.key": ca.key_pem}
            self.lab.create(manifests.secret(home, f"{name}-signer", data))
        acme = {"acme": {"privateKeySecretRef": {"name": f"{name}-signer"}}}
        spec = acme if spec == "acme" else spec or {"ca": {"secretName": f"{name}-signer"}}
        body = manifests.manifest(kind, scope, name, {"spec": spec}, **meta) | {"apiVersion": API}
        self.verify(made := self.lab.create(body))
        self.resources.append(made)
        return f"{kind}/{name}"

    def requests(self):
        return self.lab.items("CertificateRequest", self.site.namespace)

    def certificate(self):
        return self.lab.find("Certificate", self.site.namespace, "tls")
