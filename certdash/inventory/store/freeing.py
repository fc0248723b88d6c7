"""Deletes the bundles, certificates and links that nothing refers to any more."""

from collections.abc import Callable, Iterable
from typing import Any

from django.db import transaction
from django.db.models import Exists, Model, OuterRef, QuerySet

from certdash.inventory import models
from certdash.inventory.store.batches import batches
from certdash.inventory.store.content import Certificates, bundle_digest
from certdash.inventory.store.locations import Difference
from certdash.pki import budget

# These rows are part of what they refer to, and go with it.
PARTS = {(models.BundleEntry, "bundle"), (models.Issuance, "certificate")}


def unreferenced(model: type[Model]) -> QuerySet[Any]:
    rows = model._default_manager.all()
    for relation in model._meta.get_fields(include_hidden=True):
        if relation.auto_created and relation.one_to_many:
            source, column = relation.related_model, relation.remote_field.name  # type: ignore[union-attr]
            if (source, column) not in PARTS:
                users = source._default_manager.filter(**{column: OuterRef("pk")})  # type: ignore[union-attr]
                rows = rows.filter(~Exists(users))
    return rows


def unused_bundles() -> QuerySet[models.Bundle]:
    return unreferenced(models.Bundle)


def unused_needs() -> QuerySet[models.Need]:
    users = models.Location.objects.filter(needs=OuterRef("digest"))
    return models.Need.objects.filter(~Exists(users))


def unused_certificates() -> QuerySet[models.Certificate]:
    """Those of a compromised key stay, as the record of what to revoke."""
    marked = models.CompromisedKey.objects.values("fingerprint")
    return unreferenced(models.Certificate).exclude(key_sha256__in=marked)


def delete(unused: Callable[[], QuerySet[Any]], ids: Iterable[object]) -> int:
    """Those of the rows that are unused. While a scan is being stored, it may use them again, so
    they are left for the next pruning."""
    deleted = 0
    for batch in batches(ids):
        rows = unused().filter(pk__in=batch).only("pk")
        if not rows.exists():
            continue
        with transaction.atomic():
            # Whoever stores content holds its cluster's row lock.
            clusters = models.Cluster.objects.values_list("pk")
            if len(clusters.select_for_update(skip_locked=True, no_key=True)) == clusters.count():
                deleted += rows.delete()[0]
    return deleted


def free_large_bundles(difference: Difference) -> None:
    """Call once it is committed. History keeps none of these, so they go with their location."""
    changed = (difference.before.get(row.location.identity) for row in difference.changed)
    large: set[Certificates] = set()
    for row in filter(None, (*difference.gone, *changed)):
        held = (row.location.certificates, *(each.certificates for each in row.location.earlier))
        large.update(each for each in held if len(each) > budget.LARGEST_IN_HISTORY)
    released = [each for each in large if delete(unused_bundles, [bundle_digest(each)])]
    for batch in batches({each.sha256 for bundle in released for each in bundle}):
        rows = models.Need.objects.filter(certificate__in=batch)
        delete(unused_needs, list(rows.values_list("pk", flat=True)))
        delete(unused_certificates, batch)
