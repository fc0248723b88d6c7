"""Small snapshots for the rules' tests."""

import datetime as dt

from certdash.discovery.snapshot import Consumer, Location, Pod, Ref, Snapshot
from certdash.rules.assess import assess

NOW = dt.datetime.now(dt.UTC).replace(microsecond=0)
WEB = Ref("Deployment", "shop", "web")


def days(number):
    return NOW + dt.timedelta(days=number)


def bundle(*issued, name="trust", namespace="shop", key="ca.crt", kind="ConfigMap", **fields):
    certificates = tuple(getattr(each, "parsed", each) for each in issued)
    return Location(Ref(kind, namespace, name), key, certificates, **fields)


def pair(*issued, name="tls", key_state="matches", **fields):
    return bundle(*issued, name=name, kind="Secret", key="tls.crt", key_state=key_state, **fields)


def mounted(update_mode="file", started=(), **fields):
    pods = tuple(Pod(f"web-{number}", at) for number, at in enumerate(started))
    return (Consumer(WEB, "volume", update_mode, pods=pods, **fields),)


def evaluate(*locations, now=NOW, endpoints=(), **options):
    return assess(Snapshot("test", locations, endpoints), now, **options)


def found(*locations, **options):
    """Each finding as "code severity name"."""
    findings = evaluate(*locations, **options).findings
    return sorted(f"{each.code} {each.severity} {each.ref.name}" for each in findings)
