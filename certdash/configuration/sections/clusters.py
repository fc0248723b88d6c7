"""Clusters. One that the server's own flags added has no credentials in any file."""

from copy import copy
from dataclasses import replace
from typing import Any

from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from certdash.accounts.access import Access
from certdash.alerts.models import Route
from certdash.configuration.faults import Invalid
from certdash.configuration.fields import list_of, settings_for
from certdash.configuration.sections.base import Saved, Section, Values, refuse_if_used, validate
from certdash.errors import CertdashError
from certdash.inventory import cluster_changes
from certdash.inventory.forms import CredentialsForm, NewClusterForm, RenamingForm
from certdash.inventory.models import Cluster, Policy
from certdash.kube.kubeconfig import resolve

NO_CREDENTIALS = (
    "No cluster has this name yet. Give its kubeconfig, or its server and token, or start the "
    "certdash server with its context."
)


class Clusters(Section):
    name, noun, model = "clusters", "cluster", Cluster
    settings = settings_for(
        NewClusterForm, CredentialsForm, namespaces=replace(list_of(), default=None)
    )
    credential = "kubeconfig"

    def values_of(self, row: Cluster) -> Values:
        return {name: getattr(row, name) for name in NewClusterForm.Meta.fields}

    def has_credential(self, row: Cluster) -> bool:
        return row.source == Cluster.Source.STORED

    def outlives_files(self, row: Cluster) -> bool:
        """The next start would add it again, with its history lost."""
        return not self.has_credential(row)

    def completed(self, values: Values, row: Cluster | None) -> Values:
        if values["namespaces"] is not None:
            return values
        # The server's --namespace says where its own account has permissions.
        return values | {"namespaces": row.namespaces if row and self.outlives_files(row) else []}

    def save(self, access: Access, values: Values, row: Cluster | None) -> Saved:
        data, credentials = self.form_data(values), credentials_form(with_token(values, row))
        form = RenamingForm(data, copy(row)) if row else NewClusterForm(data)
        validate(form, *([credentials] if credentials else []))
        saved = Saved(form.instance)
        if row and self.values_of(row) != self.values_of(saved.row):
            cluster_changes.save_settings(access.actor, row, saved.row)
        if credentials and not (row and has_stored(row, credentials)):
            if row:
                cluster_changes.replace_credentials(access.actor, saved.row, credentials)
            else:
                cluster_changes.add(access.actor, form, credentials)
            saved.replaced = ["kubeconfig" if values["kubeconfig"] else "token"]
            saved.notes = [
                *filter(None, [f"Its server is {saved.row.server}.", credentials.warning])
            ]
        elif not row:
            raise Invalid(("", NO_CREDENTIALS))
        Cluster.objects.filter(pk=saved.row.pk).update(scan_due_at=timezone.now())
        return saved

    def remove(self, access: Access, row: Cluster) -> None:
        # The pages delete these along with it, but this file did not declare them.
        refuse_if_used(
            [
                *(f"route {each}" for each in Route.objects.filter(cluster=row)),
                *(f"policy {each}" for each in Policy.objects.filter(cluster=row)),
                *(f"endpoint {each}" for each in row.listed_endpoints.all()),
                *(f"repository {each}" for each in row.repositories.all()),
            ]
        )
        cluster_changes.remove(access.actor, row)

    def refuse_successor(self, row: Cluster, created: list[Cluster]) -> None:
        if successor := next((each for each in created if each.server == row.server), None):
            raise CertdashError(
                f"The new cluster {successor} has the same server, and would start with no "
                "history. To rename a cluster, do it under its Settings first, then in the file."
            )


def with_token(values: Values, row: Cluster | None) -> Values:
    """A stored token is kept, but never follows the entry to another server."""
    if values["token"] or not (row and row.credentials):
        return values
    if values["server"].rstrip("/") != row.server:
        return values
    return values | {"token": resolve(row.target()).user.get("token")}


def credentials_form(values: Values) -> CredentialsForm | None:
    if values["kubeconfig"] and values["authority"]:
        raise Invalid(("authority", "This goes with a server and token, not with a kubeconfig."))
    if values["server"] and values["context"]:
        raise Invalid(("context", "This goes with a kubeconfig, not with a server and token."))
    if not any(values[name] for name in ("kubeconfig", "server", "authority", "token")):
        return None
    files: Any = {}
    if values["kubeconfig"]:
        files["kubeconfig"] = SimpleUploadedFile("kubeconfig", values["kubeconfig"].encode())
    return CredentialsForm(values, files)


def has_stored(cluster: Cluster, credentials: CredentialsForm) -> bool:
    if not cluster.credentials:
        return False
    offered = copy(cluster)
    credentials.apply_to(offered)
    old, new = (resolve(each.target()) for each in (cluster, offered))
    return replace(old, name=new.name) == new
