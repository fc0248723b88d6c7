"""Which program loads a value, where that is known, and the rule load-refused."""

from collections.abc import Iterator
from typing import NamedTuple

from certdash.discovery.snapshot import (
    EMPTY,
    LEFT_EMPTY,
    ONLY_A_CA,
    PAIR_VIAS,
    PLACEHOLDER,
    WEBHOOK_VIAS,
    Location,
)
from certdash.pki import loading
from certdash.pki.certificates import printable
from certdash.pki.loading import Method, Verdict
from certdash.rules.context import LocationContext
from certdash.rules.types import Finding, Severity
from certdash.rules.wording import printable_list


class Loader(NamedTuple):
    name: str
    pair: Method | None = "pair"  # how it loads a certificate with its key
    trust: Method = "pool"  # how it loads CAs
    crl: Method | None = None
    parses_x509: bool = True
    effect: str = ""


API_SERVER = Loader("the API server", pair=None, effect="Every call that needs it fails. ")
INGRESS_NGINX = Loader("ingress-nginx", trust="bundle", crl="crl")
GATEWAY = Loader("the Gateway's controller")
# Envoy parses the certificates with BoringSSL, which takes some that Go refuses.
ISTIO = Loader("Istio", crl="crl", parses_x509=False)
TRAEFIK = Loader("Traefik")

# By a consumer's `via`. A pod is not here: its program may well read DER or a keystore.
LOADERS: dict[str, Loader] = {
    **dict.fromkeys(PAIR_VIAS, Loader("its controller")),
    **dict.fromkeys(WEBHOOK_VIAS, API_SERVER),
    "ingress-tls": Loader("the ingress controller"),
    **dict.fromkeys(("ingress-annotation", "default-ssl-certificate"), INGRESS_NGINX),
    **dict.fromkeys(("ingress-client-ca", "ingress-backend-ca"), INGRESS_NGINX),
    **dict.fromkeys(
        ("gateway", "gateway-client-ca", "gateway-backend", "gateway-backend-ca"), GATEWAY
    ),
    **dict.fromkeys(
        ("istio-gateway", "istio-client-ca", "istio-destination", "istio-destination-ca"), ISTIO
    ),
    **dict.fromkeys(
        ("traefik", "traefik-client-ca", "traefik-backend", "traefik-backend-ca"), TRAEFIK
    ),
    **dict.fromkeys(("contour", "contour-client-ca", "contour-backend-ca"), Loader("Contour")),
    **dict.fromkeys(("route", "route-backend-ca"), Loader("the OpenShift router")),
    "contour-crl": Loader("Contour", crl="crl"),
    "ca-issuer": Loader("cert-manager", pair="signer", trust="bundle"),
    **dict.fromkeys(("issuer-connection", "issuer-connection-ca"), Loader("cert-manager")),
    "trust-bundle": Loader("trust-manager", pair="bundle", trust="bundle", crl="bundle"),
    **dict.fromkeys(("flux-source", "flux-source-ca"), Loader("Flux")),
}
# The keys from which those programs take a certificate that has a private key.
PAIR_KEYS = ("tls.crt", "cert", "certFile", "certificate")
BLANK = ((ONLY_A_CA,), (EMPTY,), (LEFT_EMPTY,), (PLACEHOLDER,))


def method_of(via: str, location: Location) -> Method | None:
    """How a consumer loads this value; None where that is not known."""
    loader = LOADERS.get(via)
    if loader is None:
        return None
    if via in WEBHOOK_VIAS:  # also the `via` of the pair that a webhook's own server loads
        return None if location.ref.namespace else loader.trust
    if location.is_revocation_list or "crl" in location.key.split("."):
        return loader.crl
    if location.key in PAIR_KEYS:
        return loader.pair
    return loader.trust


def loaders_of(location: Location) -> list[tuple[Loader, Method]]:
    vias = dict.fromkeys(each.via for each in location.consumers)
    known = [(LOADERS[via], method) for via in vias if (method := method_of(via, location))]
    return list(dict.fromkeys(known))


def verdicts(location: Location) -> Iterator[tuple[Loader, Method, Verdict]]:
    """What each known loader makes of the value, where it refuses or skips anything."""
    if location.over_budget and not (location.certificates or location.problems):
        return  # it was not read, which does not make it empty
    for loader, method in loaders_of(location):
        verdict = loading.verdict(
            method,
            location.certificates,
            location.go_view,
            loading.NO_KEY if _is_keyless_route(location) else location.go_key_view,
            has_key=location.private_key == location.key,
            parses_x509=loader.parses_x509,
        )
        if verdict.refusal or verdict.skipped:
            yield loader, method, verdict


def _is_keyless_route(location: Location) -> bool:
    """The router looks for the key nowhere but in the Route."""
    return location.ref.kind == "Route" and bool(location.key_holder or not location.private_key)


def refusals(location: Location) -> list[tuple[Loader, Verdict]]:
    """A key that belongs to another certificate is left to key-mismatch and chain-order."""
    return [(loader, v) for loader, _, v in verdicts(location) if v.refusal and not v.mismatch]


def is_refused(location: Location) -> bool:
    """Whether load-refused is reported. An empty value may be waiting for a controller."""
    return location.problems not in BLANK and bool(refusals(location))


def load_refused(ctx: LocationContext) -> Iterator[Finding]:
    location = ctx.location
    is_loaded = not LOADERS.keys().isdisjoint([each.via for each in location.consumers])
    for loader, method, verdict in verdicts(location) if is_loaded else ():
        if verdict.skipped:
            yield _skipped(ctx, loader, method, verdict)
        elif not verdict.mismatch and is_refused(location):
            yield _refused(ctx, loader, method, verdict)


def _refused(ctx: LocationContext, loader: Loader, method: Method, verdict: Verdict) -> Finding:
    location = ctx.location
    what, advice = "This value", "Store it again as plain PEM."
    if verdict.in_key and _is_keyless_route(location):
        what, advice = "The Route's private key", "Store it in spec.tls.key."
    elif verdict.in_key:
        what = "The private key"
        if location.private_key != location.key:
            what += f" in {printable(location.private_key)}"
        elif location.key == "tls.crt":
            what += " in tls.key"
        advice = "Store the key alone, as unencrypted PEM in PKCS#8 form."
    elif not location.certificates and location.problems:
        advice = f"{' '.join(location.problems)} Store the value again from its source."
    elif verdict.reissue:
        advice = "Replace that certificate with a newly issued one."
    effect = loader.effect if method != "crl" else ""
    message = f"{what} cannot be loaded by {loader.name}: {verdict.refusal}. {effect}{advice}"
    return ctx.finding("load-refused", "critical", message)


def _skipped(ctx: LocationContext, loader: Loader, method: Method, verdict: Verdict) -> Finding:
    cluster, skipped = ctx.cluster, set(verdict.skipped)
    loaded = {each.key_sha256 for each in ctx.layout.certificates if each not in skipped}
    missed = [
        c for c in verdict.skipped if c.not_after > cluster.now and c.key_sha256 not in loaded
    ]
    if method in ("pair", "signer"):  # clients have the root already
        missed = [c for c in missed if c in ctx.layout.issuers and not cluster.graph.is_root(c)]
    severity: Severity = "warning" if missed and not ctx.layout.is_stock else "info"
    if any(each.key_sha256 in cluster.needed_keys for each in missed):
        severity = "critical"
    labels = printable_list([each.label for each in missed or verdict.skipped])
    advice = "Replace or remove it." if verdict.reissue else "Store the value again as plain PEM."
    message = (
        f"This value is loaded by {loader.name} without {labels}, and without an error: "
        f"{verdict.cause}. {advice}"
    )
    return ctx.finding(
        "load-refused", severity, message, (missed or verdict.skipped)[0], about="skipped"
    )
