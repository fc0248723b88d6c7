"""Signs of clients that certdash cannot restart, and so cannot give a new CA."""

from collections.abc import Iterator

from certdash.rotation.actions.objects import Json, dig
from certdash.rotation.actions.workloads import RESTARTABLE_KINDS
from certdash.rotation.plan import Note, Place
from certdash.rotation.planner.context import Held, Survey
from certdash.rotation.planner.replacements import Succession
from certdash.rotation.planner.trust import Bundle, is_anchor

GATEWAYS = ("Ingress", "Gateway", "ListenerSet", "IngressRoute", "IngressRouteTCP", "Route")


def outside_signs(survey: Survey, succession: Succession, bundles: list[Bundle]) -> list[Note]:
    pairs = [
        s.held for s in succession.swaps if s.new.certificate.names or not s.new.certificate.is_ca
    ]
    homes = {swap.held.place for swap in succession.swaps} - {held.place for held in pairs}
    stores = pairs + [bundle.held for bundle in bundles if bundle.held.place not in homes]
    signs = [
        *unmounted(survey, stores),
        *gateways(stores),
        *open_services(survey, stores),
        *keyless_leaves(survey, succession, bundles),
        *other_clusters(survey, succession),
    ]
    return list(dict.fromkeys(signs))


def unmounted(survey: Survey, stores: list[Held]) -> Iterator[Note]:
    for held in stores:
        if not any(each.location.consumers for each in survey.within(held.place)):
            yield Note(f"Nothing in the cluster is seen to use {held.place}.", held.place)


def gateways(stores: list[Held]) -> Iterator[Note]:
    for held in stores:
        for consumer in held.location.consumers:
            if consumer.ref.kind in GATEWAYS or consumer.via == "default-ssl-certificate":
                place = Place(held.cluster, consumer.ref)
                yield Note(f"{consumer.ref} takes traffic from outside.", place)


def open_services(survey: Survey, stores: list[Held]) -> Iterator[Note]:
    users = {
        Place(held.cluster, consumer.workload or consumer.ref)
        for held in stores
        for consumer in held.location.consumers
        if consumer.uptake != "live"
    }
    for user in sorted(user for user in users if user.ref.kind in RESTARTABLE_KINDS):
        services = survey.reader.services(user.cluster, user.ref.namespace)
        if services is None:
            yield Note(f"The Services of {user} cannot be listed.", user)
        labels = dig(survey.object(user), "spec", "template", "metadata", "labels")
        for service in services or ():
            if is_open(service) and selects(service, labels):
                name = service["metadata"]["name"]
                yield Note(f"Service {name} opens {user} to the outside.", user)


def is_open(service: Json) -> bool:
    spec = service["spec"]
    return spec.get("type") in ("LoadBalancer", "NodePort") or bool(spec.get("externalIPs"))


def selects(service: Json, labels: Json) -> bool:
    selector = dig(service, "spec", "selector")
    return bool(selector) and selector.items() <= labels.items()


def keyless_leaves(survey: Survey, succession: Succession, bundles: list[Bundle]) -> Iterator[Note]:
    cas = {ca for bundle in bundles if bundle.lacks for ca in bundle.anchors}
    accounted_for = {each for _, each in survey.pairs()}
    for held in survey.held if cas else ():
        for each in held.location.certificates:
            if each in accounted_for or is_anchor(each) or each.not_after < survey.now:
                continue
            if cas.intersection(survey.ancestors(each)):
                message = f"{held} holds {each.label}, whose key is not in the cluster."
                yield Note(message, held.place)


def other_clusters(survey: Survey, succession: Succession) -> Iterator[Note]:
    old = {up for each in succession.successors for up in (each, *survey.ancestors(each))}
    trusting = (each.place for each in survey.reader.remote(old) if each.leaf is None)
    for cluster, place in {place.cluster: place for place in trusting}.items():
        yield Note(f"{place} in cluster {cluster} trusts the old certificate.", place)
