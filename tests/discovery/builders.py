"""Snapshots of plain dictionaries, for the tables that need no API server."""

import functools

from certdash.discovery.collector import Collector
from certdash.discovery.decoding import decode_document
from certdash.discovery.manifests import resource_of
from certdash.lab.manifests import manifest, secret
from certdash.pki.reading import Reader
from tests import certs


@functools.cache
def ca():
    return certs.authority()


@functools.cache
def leaf(name="web.example.com"):
    return certs.issue(name, issuer=ca())


def tls_data(pair=None):
    pair = pair or leaf()
    return {"tls.crt": pair.pem, "tls.key": pair.key_pem, "ca.crt": ca().pem}


def tls_secret(namespace="shop", name="web-tls", pair=None, **meta):
    return secret(namespace, name, tls_data(pair), **meta)


def custom(api_version, kind, namespace, name, spec, status=None, **meta):
    fields = {"apiVersion": api_version, "spec": spec} | ({"status": status} if status else {})
    return manifest(kind, namespace, name, fields, **meta)


def controlled_by(kind, name):
    return [{"apiVersion": "v1", "kind": kind, "name": name, "uid": "0", "controller": True}]


def running_pod(name, spec, started="2030-01-01T00:00:00Z", namespace="shop", **meta):
    state = {"running": {"startedAt": started}}
    statuses = [{"name": container["name"], "state": state} for container in spec["containers"]]
    status = {"phase": "Running", "startTime": started, "containerStatuses": statuses}
    return manifest("Pod", namespace, name, {"spec": spec, "status": status}, **meta)


def put(collector, *objects):
    for item in objects:
        resource = resource_of(item)
        collector.put(resource, *decode_document(resource, item, Reader()))


def snapshot_of(*objects, gaps=(), namespaces=()):
    collector = Collector("test", namespaces)
    put(collector, *objects)
    return collector.snapshot(gaps)


def location(snapshot, name="web-tls", key="tls.crt", namespace=None):
    (found,) = (
        each
        for each in snapshot.locations
        if (each.ref.name, each.key) == (name, key) and namespace in (None, each.ref.namespace)
    )
    return found


def routes(found):
    return {(str(consumer.ref), consumer.via) for consumer in found.consumers}
