"""Adds, changes and removes a cluster, for the pages and configuration files alike.

Call each in a transaction, with forms that are valid.
"""

from django.db.models import ProtectedError

from certdash.accounts import audit
from certdash.accounts.dependents import record_deletion
from certdash.errors import CertdashError
from certdash.inventory import references
from certdash.inventory.forms import CredentialsForm, NewClusterForm, SettingsForm
from certdash.inventory.models import Cluster

CREDENTIAL_COLUMNS = ["source", "server", "credentials", "kubeconfig", "context"]


def add(actor: str, form: NewClusterForm, credentials: CredentialsForm) -> Cluster:
    credentials.apply_to(form.instance)
    cluster = form.save()
    detail = {"server": cluster.server, **form.cleaned_data}
    audit.record(actor, "cluster.added", cluster=cluster.name, **detail)
    return cluster


def replace_credentials(actor: str, cluster: Cluster, credentials: CredentialsForm) -> None:
    credentials.apply_to(cluster)
    cluster.save(update_fields=CREDENTIAL_COLUMNS)
    audit.record(actor, "cluster.credentials-replaced", cluster=cluster.name, server=cluster.server)


def save_settings(actor: str, stored: Cluster, cluster: Cluster) -> None:
    before, after = (
        audit.settings_of(each, NewClusterForm.Meta.fields) for each in (stored, cluster)
    )
    changes = audit.changes(before, after)
    if "name" in changes:
        references.rename(cluster, stored.name)
    # Only these columns: a scan may be writing the others.
    cluster.save(update_fields=SettingsForm.Meta.fields)
    action = "cluster.renamed" if "name" in changes else "cluster.changed"
    audit.record(actor, action, cluster=cluster.name, settings=after, changes=changes)


def remove(actor: str, cluster: Cluster) -> None:
    kept = audit.settings_of(cluster, ["server", *SettingsForm.Meta.fields])
    record_deletion(actor, "cluster.removed", cluster, cluster=cluster.name, settings=kept)
    try:
        cluster.delete()
    except ProtectedError:
        raise CertdashError(
            f"{cluster} has an unfinished rotation. Finish or stop it first."
        ) from None
