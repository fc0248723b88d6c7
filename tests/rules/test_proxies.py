"""What Istio, ingress-nginx and OpenShift's router need beyond a certificate that loads."""

import pytest

from certdash.lab.manifests import config_map, ingress, secret
from tests import certs
from tests.discovery.builders import custom, snapshot_of
from tests.rules.test_absent_config_maps import in_files, missing
from tests.rules.test_acceptance import (
    DEEP,
    HOST,
    MIDDLE,
    OTHER,
    REKEYED,
    ROOT,
    WEB,
    app,
    found,
    tls,
)


def istio(mode, *credentials, hosts=(HOST,), **fields):
    settings = {"mode": mode, "credentialNames": list(credentials), **fields}
    spec = {"selector": {"app": "web"}, "servers": [{"hosts": list(hosts), "tls": settings}]}
    return custom("networking.istio.io/v1", "Gateway", "shop", "edge", spec), app()


def nginx(data, **settings):
    settings["auth-tls-secret"] = "shop/clients"
    annotations = {f"nginx.ingress.kubernetes.io/{name}": v for name, v in settings.items()}
    served = ingress("shop", "edge", HOST, "tls", annotations=annotations)
    return served, tls(WEB), secret("shop", "clients", data)


def route(**fields):
    spec = {"host": HOST, "tls": {name: value.decode() for name, value in fields.items()}}
    return [custom("route.openshift.io/v1", "Route", "shop", "edge", spec)]


def lists_of(*cas):
    return b"".join(certs.revocation_list(each, 25) for each in cas)


MISSING = ["missing-secret warning edge"]
SECOND = tls(certs.issue("b.test", 200, ROOT), name="b")
CHAIN = MIDDLE.pem + ROOT.pem
PASSES_THROUGH = {"nginx.ingress.kubernetes.io/ssl-passthrough": "true"}
CASES = {
    "Istio MUTUAL with no CA": ([tls(WEB), *istio("MUTUAL", "tls")], MISSING),
    "Istio MUTUAL with ca.crt": ([tls(WEB, ca=ROOT), *istio("MUTUAL", "tls")], []),
    "Istio MUTUAL with a Secret for the CA": (
        [tls(WEB), secret("shop", "tls-cacert", {"cacert": ROOT.pem}), *istio("MUTUAL", "tls")],
        [],
    ),
    "Istio prefers that Secret even if it has no CA": (
        [tls(WEB, ca=ROOT), secret("shop", "tls-cacert", {"a": "b"}), *istio("MUTUAL", "tls")],
        MISSING,
    ),
    "Istio is told of a Secret with the CA under another key": (
        [
            tls(WEB),
            secret("shop", "clients", {"root.pem": ROOT.pem}),
            *istio("MUTUAL", "tls", caCertCredentialName="clients"),
        ],
        MISSING,
    ),
    "Istio's credentials share the hosts, and the first has the CA": (
        [tls(WEB, ca=ROOT), SECOND, *istio("MUTUAL", "tls", "b", hosts=[HOST, "b.test"])],
        [],
    ),
    "Istio's only credential lacks a host": (
        [tls(WEB), *istio("SIMPLE", "tls", hosts=[HOST, "b.test"])],
        ["name-mismatch warning tls"],
    ),
    "nginx with only an intermediate": (nginx({"ca.crt": MIDDLE.pem}), MISSING),
    "the same where it leaves verifying to the backend": (
        nginx({"ca.crt": MIDDLE.pem}, **{"auth-tls-verify-client": "optional_no_ca"}),
        [],
    ),
    "nginx with an empty ca.crt": (nginx({"ca.crt": ""}), MISSING),
    "nginx with a list from each CA": (
        nginx({"ca.crt": CHAIN, "ca.crl": lists_of(MIDDLE, ROOT)}),
        [],
    ),
    "nginx with only the intermediate's list": (
        nginx({"ca.crt": CHAIN, "ca.crl": lists_of(MIDDLE)}),
        MISSING,
    ),
    "nginx with a list from the CA's former key": (
        nginx({"ca.crt": REKEYED.pem, "ca.crl": lists_of(ROOT)}),
        ["untrusted-certificate critical clients"],
    ),
    "nginx passes TLS through, and needs no Secret": (
        [ingress("shop", "edge", HOST, "absent", annotations=PASSES_THROUGH)],
        [],
    ),
    "a Route with no key": (route(certificate=WEB.pem), ["load-refused critical edge"]),
    "a Route whose key is only in a Secret": (
        [*route(certificate=WEB.pem), secret("shop", "key", {"key": WEB.key_pem})],
        ["load-refused critical edge"],
    ),
    "a Route with its key after its certificate": (route(certificate=WEB.pem + WEB.key_pem), []),
    "a Route with only its backend's CA": (route(destinationCACertificate=OTHER.pem), []),
    "a Route with its issuer": (
        route(certificate=DEEP.pem, key=DEEP.key_pem, caCertificate=MIDDLE.pem),
        [],
    ),
    "a Route with only the root above its issuer": (
        route(certificate=DEEP.chain_pem, key=DEEP.key_pem, caCertificate=ROOT.pem),
        ["untrusted-certificate critical edge"],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_findings(objects, expected):
    assert found(*objects) == expected


def traefik(kind, **spec):
    return custom("traefik.io/v1alpha1", kind, "shop", "edge", spec)


def client_auth(**settings):
    return traefik("TLSOption", clientAuth={"secretNames": ["cas"], **settings})


def contour(**spec):
    return custom("projectcontour.io/v1", "HTTPProxy", "shop", "edge", spec)


TRANSPORT = traefik("ServersTransport", rootCAsSecrets=["cas"])
ELSEWHERE = {"ca.pem": ROOT.pem}


@pytest.mark.parametrize(
    ("proxy", "data", "is_read"),
    [
        (client_auth(), {"ca.crt": ROOT.pem}, True),
        (client_auth(), {"tls.ca": ROOT.pem, "ca.crt": ""}, True),
        (client_auth(), ELSEWHERE, False),
        (client_auth(), ROOT.tls(), False),
        (client_auth(), {"tls.ca": "", "ca.crt": ROOT.pem}, False),
        (client_auth(clientAuthType="VerifyClientCertIfGiven"), ELSEWHERE, False),
        (client_auth(clientAuthType="RequireAnyClientCert"), ELSEWHERE, True),
        (TRANSPORT, ELSEWHERE, True),
        (TRANSPORT, ELSEWHERE | {"note": "a"}, False),
        (traefik("Middleware", forwardAuth={"tls": {"caSecret": "cas"}}), ROOT.tls(), False),
        (traefik("ServersTransport", rootCAs=[{"configMap": "cas"}]), ELSEWHERE, False),
        (contour(virtualhost={"tls": {"clientValidation": {"caSecret": "cas"}}}), ELSEWHERE, False),
        (contour(routes=[{"services": [{"validation": {"caSecret": "cas"}}]}]), ELSEWHERE, False),
    ],
)
def test_a_ca_must_be_under_a_key_that_the_proxy_reads(proxy, data, is_read):
    objects = proxy, secret("shop", "cas", data), config_map("shop", "cas", ELSEWHERE)
    expected = [] if is_read else ["warning"]
    assert missing(snapshot_of(*objects)) == missing(in_files(*objects)) == expected


def test_in_files_a_secret_may_get_its_ca_later():
    empty, pair = secret("shop", "cas", {}), secret("shop", "cas", ROOT.tls())
    issued = custom("cert-manager.io/v1", "Certificate", "shop", "cas", {"secretName": "cas"})
    assert missing(snapshot_of(client_auth(), empty)) == ["warning"]
    assert missing(in_files(client_auth(), empty)) == []
    assert missing(in_files(client_auth(), pair, issued)) == []
