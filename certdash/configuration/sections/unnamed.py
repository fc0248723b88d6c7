"""Endpoints and group roles. Neither has a name, so each is known by what it says."""

from collections.abc import Callable, Iterable
from typing import Any

from certdash.accounts import people
from certdash.accounts.access import Access, Right
from certdash.accounts.forms import GroupForm
from certdash.accounts.models import Grant
from certdash.configuration.fields import list_of, settings_for
from certdash.configuration.sections.base import Saved, Section, Values, validate
from certdash.inventory import endpoints
from certdash.inventory.forms import EndpointForm
from certdash.inventory.models import Cluster, ListedEndpoint
from certdash.probes.starttls import protocol_of


class Endpoints(Section):
    name, noun, model = "endpoints", "endpoint", ListedEndpoint
    settings = settings_for(EndpointForm)

    def rows(self) -> Iterable[ListedEndpoint]:
        return ListedEndpoint.objects.select_related("cluster")

    def key_of_row(self, row: ListedEndpoint) -> str:
        name = f" as {row.server_name}" if row.server_name else ""
        namespace = f"namespace {row.namespace} of " if row.namespace else ""
        return f"{row}{name} in {namespace}{row.cluster}"

    def key_of_entry(self, values: Values) -> str:
        return self.key_of_row(endpoints.draft(**self.cleaned(values)))

    def stored_value(self, row: ListedEndpoint, name: str) -> Any:
        if name != "address":
            return getattr(row, name)
        is_implied = row.starttls == protocol_of(row.port)
        return str(row) if is_implied else f"{row.starttls or 'tls'}://{row}"

    def cleaned(self, values: Values) -> dict[str, Any]:
        validate(form := EndpointForm(self.form_data(values)))
        return form.cleaned_data

    def save(self, access: Access, values: Values, row: ListedEndpoint | None) -> Saved:
        if row is None:
            return Saved(endpoints.add(access, **self.cleaned(values)))
        changed = endpoints.draft(**self.cleaned(values))
        changed.pk = row.pk
        changed.save(update_fields=["starttls"])  # the rest is its key
        endpoints.changed(access, changed, "endpoint.changed")
        return Saved(changed)

    def remove(self, access: Access, row: ListedEndpoint) -> None:
        endpoints.remove(access, row)


class GroupRoles(Section):
    name, noun, model = "group_roles", "group role", Grant
    settings = settings_for(GroupForm, clusters=list_of(), namespaces=list_of())

    def rows(self) -> Iterable[Grant]:
        return Grant.objects.filter(user=None)

    def key_of_row(self, row: Grant) -> str:
        return f"{row.group}: {row.right}"

    def key_of_entry(self, values: Values) -> str:
        return "{}: {}".format(*self.cleaned(values))

    def cleaned(self, values: Values) -> tuple[str, Right]:
        validate(form := GroupForm(self.form_data(values)))
        return form.cleaned_data["group"], form.right()

    def save(self, access: Access, values: Values, row: Grant | None) -> Saved:
        if row:
            return Saved(row)
        group, right = self.cleaned(values)
        people.grant(access.actor, right, group=group)
        unknown = set(right.clusters) - set(Cluster.objects.values_list("name", flat=True))
        notes = [f"No cluster is named {name} yet." for name in sorted(unknown)]
        return Saved(Grant.objects.filter(group=group).latest("pk"), notes=notes)

    def replaced_by(self, declared: list[Grant]) -> Callable[[Grant], bool]:
        """A group that is changed from admin to viewer must not stay an admin until a prune."""
        groups = {each.group for each in declared}
        return lambda row: row.group in groups

    def remove(self, access: Access, row: Grant) -> None:
        people.revoke(access.actor, row)
