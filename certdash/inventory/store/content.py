"""Certificates, bundles and signatures, which all clusters share."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from django.db.models import Exists, OuterRef

from certdash.inventory import models
from certdash.inventory.store.batches import batches
from certdash.inventory.store.inserts import insert
from certdash.pki.certificates import Certificate, parse_certificate
from certdash.pki.chains import ca_id

Certificates = tuple[Certificate, ...]


def bundle_digest(certificates: Sequence[Certificate]) -> str | None:
    if len(certificates) <= 1:
        return certificates[0].sha256 if certificates else None
    return hashlib.sha256("".join(c.sha256 for c in certificates).encode()).hexdigest()


def save_certificates(certificates: Iterable[Certificate]) -> None:
    by_fingerprint = {certificate.sha256: certificate for certificate in certificates}
    # Sorted, so that two clusters with the same content take its locks in the same order.
    for batch in batches(sorted(by_fingerprint)):
        stored = models.Certificate.objects.filter(pk__in=batch).values_list("pk", flat=True)
        new = sorted(set(batch).difference(stored))
        insert([models.Certificate.from_parsed(by_fingerprint[sha256]) for sha256 in new])


def save_bundles(bundles: Iterable[Certificates]) -> None:
    by_digest = {digest: bundle for bundle in set(bundles) if (digest := bundle_digest(bundle))}
    for batch in batches(list(by_digest)):
        for digest in models.Bundle.objects.filter(pk__in=batch).values_list("pk", flat=True):
            del by_digest[digest]
    new = sorted(by_digest.items(), key=lambda item: item[0])
    save_certificates(certificate for _, bundle in new for certificate in bundle)
    insert([models.Bundle(digest=digest, size=len(bundle)) for digest, bundle in new])
    entries = [
        models.BundleEntry(bundle_id=digest, position=position, certificate_id=certificate.sha256)
        for digest, bundle in new
        for position, certificate in enumerate(bundle)
    ]
    insert(entries)


def unsaved_issuances(issuers: Mapping[str, str]) -> dict[str, str]:
    """Those of these links, from a certificate to its issuer's id, that have no row."""
    stored: set[tuple[str, str]] = set()
    for batch in batches(issuers):
        links = models.Issuance.objects.filter(certificate__in=batch)
        stored.update(links.values_list("certificate", "issuer"))
    return dict(issuers.items() - stored)


def save_issuances(issuers: Mapping[str, str]) -> None:
    """Call once the certificates are stored."""
    for batch in batches(sorted(issuers)):
        rows = models.Certificate.objects.filter(pk__in=batch).order_by("pk")
        insert(
            [
                models.Issuance(
                    certificate_id=sha256,
                    issuer=issuers[sha256],
                    subject=ca_id(subject, key) if is_ca else "",
                )
                for sha256, subject, key, is_ca in rows.values_list(
                    "pk", "subject", "key_sha256", "is_ca"
                )
            ]
        )


class CertificateCache:
    """Reads stored content back, parsing only the certificates that it has not parsed before."""

    def __init__(self, known: Iterable[Certificate] = ()) -> None:
        self.parsed = {certificate.sha256: certificate for certificate in known}

    def certificates(self, fingerprints: Sequence[str]) -> Certificates:
        for batch in batches(set(fingerprints).difference(self.parsed)):
            rows = models.Certificate.objects.filter(pk__in=batch).values_list("pk", "der")
            self.parsed.update((sha256, parse_certificate(bytes(der))) for sha256, der in rows)
        # One that was freed a moment ago is no longer in any cluster.
        return tuple(self.parsed[sha256] for sha256 in fingerprints if sha256 in self.parsed)

    def bundles(self, digests: Iterable[str]) -> dict[str, Certificates]:
        members = defaultdict(list)
        for batch in batches(digests):
            entries = models.BundleEntry.objects.filter(bundle__in=batch).order_by("position")
            for digest, sha256 in entries.values_list("bundle", "certificate"):
                members[digest].append(sha256)
        self.certificates([sha256 for bundle in members.values() for sha256 in bundle])
        return {digest: self.certificates(bundle) for digest, bundle in members.items()}

    def authorities_outside(self, cluster: models.Cluster) -> Certificates:
        """The CAs that other clusters hold now."""
        others = list(models.Cluster.objects.exclude(pk=cluster.pk).values_list("pk", flat=True))
        if not others:
            return ()
        copies = models.Location.objects.filter(bundle=OuterRef("bundle")).exclude(cluster=cluster)
        stored = models.BundleEntry.objects.filter(Exists(copies), certificate=OuterRef("pk"))
        authorities = models.Certificate.objects.authorities().filter(Exists(stored)).order_by("pk")
        return self.certificates(list(authorities.values_list("pk", flat=True)))
