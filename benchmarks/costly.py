"""Manifests with which one tenant is costly, and a neighbour that must not notice."""

import datetime as dt
import functools
import random

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12

from certdash.lab.manifests import config_map, secret, workload
from tests.certs import authority, issue

TENANT = "tenant"
BARE = [x509.BasicConstraints(True, None)]


@functools.cache
def neighbour():
    """Its CA has the name that so many have, and expires before the leaf."""
    ca = authority("ca", 20)
    web = workload("shop", "web", {"tls": "/tls"}, {"trust": "/trust"})
    web["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}
    return [
        secret("shop", "ca", ca.tls()),
        secret("shop", "tls", issue("shop.test", 90, ca).tls()),
        config_map("shop", "trust", {"ca.crt": ca.pem}),
        web,
    ]


def keystores(secrets, rounds=1_300_000):
    """Each has 25 values, and each value takes nearly all of an object's budget."""
    leaf = issue("java.test")
    encryption = PrivateFormat.PKCS12.encryption_builder().kdf_rounds(rounds).build(b"changeit")
    value = pkcs12.serialize_key_and_certificates(b"", leaf.key, leaf.cert, None, encryption)
    # Bytes after its end make each value a different one, for the price of making one.
    return [
        secret(TENANT, f"stores-{n}", {f"{k}.p12": value + b"\0" * (25 * n + k) for k in range(25)})
        for n in range(secrets)
    ]


def cross_signed(secrets, each=1000):
    """Two CAs that sign each other again and again."""
    a, b = authority("A"), authority("B")

    def value():
        pairs = ((a, b, "A"), (b, a, "B")) * (each // 2)
        return b"".join(
            authority(name, 900 + n, signer, key=own.key, extensions=BARE).pem
            for n, (own, signer, name) in enumerate(pairs)
        )

    return [secret(TENANT, f"cross-{n}", {"ca.crt": value()}) for n in range(secrets)]


def namesakes(count, identifiers=True, apart=False):
    """Unrelated CAs named CN=ca, each stored with its leaf."""
    found = []
    for n in range(count):
        ca = authority("ca", extensions=None if identifiers else BARE)
        leaf = issue(f"app-{n}", 90, ca, extensions=None if identifiers else [])
        found.append(secret(f"{TENANT}-{n}" if apart else TENANT, f"app-{n}", leaf.tls(ca=ca)))
    return found


def full_bundles(secrets, each=1500):
    """Each is within an object's budget."""
    key = authority("Key").key
    return [
        secret(
            TENANT,
            f"bundle-{n:03}",
            {
                "ca.crt": b"".join(
                    authority(f"CA {n} {k}", key=key, extensions=BARE).pem for k in range(each)
                )
            },
        )
        for n in range(secrets)
    ]


def with_public_key(key, signer):
    now, name = dt.datetime.now(dt.UTC), signer.cert.subject
    builder = x509.CertificateBuilder(name, name, key, 1, now, now + dt.timedelta(days=900))
    signed = builder.add_extension(BARE[0], True).sign(signer.key, hashes.SHA256())
    return signed.public_bytes(Encoding.PEM)


def huge_keys(secrets, each=100):
    """CAs of one name, with the largest modulus or exponent that OpenSSL verifies with."""
    chance, signer = random.Random(1), authority("ca", key=rsa.generate_private_key(65537, 3072))

    def odd(bits):
        return chance.getrandbits(bits) | 1 | 1 << (bits - 1)

    def value():
        numbers = [(odd(3000), odd(3072)) if n % 2 else (65537, odd(16384)) for n in range(each)]
        keys = (rsa.RSAPublicNumbers(*pair).public_key() for pair in numbers)
        return b"".join(with_public_key(key, signer) for key in keys)

    return [secret(TENANT, f"keys-{n}", {"ca.crt": value()}) for n in range(secrets)]


def many_names(secrets, each=5000):
    """Each is served by an Ingress for as many other hosts."""
    found = []
    for n in range(secrets):
        leaf = issue("many", names=[f"h{k}.s{n}.example.com" for k in range(each)])
        tls = [{"secretName": f"names-{n}", "hosts": [f"h{k}.example.org" for k in range(each)]}]
        meta = {"namespace": TENANT, "name": f"names-{n}"}
        ingress = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": meta}
        found += [secret(TENANT, f"names-{n}", leaf.tls()), ingress | {"spec": {"tls": tls}}]
    return found


def mounted_namesakes(count, crowd=1000):
    """Leaves whose CA is nowhere, each mounted with a bundle of many CAs of its name."""
    value = b"".join(authority("ca", extensions=BARE).pem for _ in range(crowd))
    found, absent = [config_map(TENANT, "crowd", {"ca.crt": value})], authority("ca")
    for n in range(count):
        found.append(secret(TENANT, f"leaf-{n}", issue(f"l{n}", 90, absent, extensions=[]).tls()))
        found.append(workload(TENANT, f"app-{n}", {f"leaf-{n}": "/tls"}, {"crowd": "/trust"}))
    return found
