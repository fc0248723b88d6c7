"""The keys that protect nothing: built in, listed in the settings, or marked as compromised."""

from collections.abc import Iterable

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Q

from certdash.discovery.snapshot import Snapshot
from certdash.inventory.models import Certificate, CompromisedKey
from certdash.rules.strength import all_published_keys


def published_keys(seen: Iterable[Snapshot] = ()) -> dict[str, str]:
    return all_published_keys(settings.CERTDASH_PUBLISHED_KEYS, marked_keys(seen))


def marked_keys(seen: Iterable[Snapshot] = ()) -> frozenset[str]:
    """A mark that turns out to name a certificate, stored or `seen`, is moved to its key."""
    marks = dict(CompromisedKey.objects.values_list("fingerprint", "is_key"))
    if not (unsure := {fingerprint for fingerprint, is_key in marks.items() if not is_key}):
        return frozenset(marks)
    stored = Certificate.objects.filter(Q(pk__in=unsure) | Q(key_sha256__in=unsure))
    held = (c for each in seen for location in each.locations for c in location.certificates)
    named = (each for each in held if each.sha256 in unsure or each.key_sha256 in unsure)
    for each in {*(row.parsed() for row in stored), *named}:
        for fingerprint in unsure.intersection((each.sha256, each.key_sha256)):
            row = CompromisedKey.objects.filter(fingerprint=fingerprint, is_key=False)
            known = {"certificate_sha256": each.sha256, "certificate_pem": each.pem.decode()}
            try:
                with transaction.atomic():
                    row.update(fingerprint=each.key_sha256, is_key=True, **known)
            except IntegrityError:  # the key has a mark already
                row.delete()
    return frozenset(CompromisedKey.objects.values_list("fingerprint", flat=True))
