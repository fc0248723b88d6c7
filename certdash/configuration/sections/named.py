"""Channels, routes, policies and repositories, which the pages edit with one form each."""

from copy import copy
from dataclasses import replace
from typing import Annotated, Any

from django.forms import ModelForm
from pydantic import WithJsonSchema

from certdash.accounts import audit
from certdash.accounts.access import Access
from certdash.alerts.forms.policies import ANNOTATION_FIELDS, PolicyForm
from certdash.alerts.forms.routes import ChannelForm, RouteForm
from certdash.alerts.models import Channel, Route
from certdash.alerts.views import editing
from certdash.alerts.views.policies import scan_again
from certdash.alerts.views.routes import evaluate_and_retry
from certdash.configuration.fields import setting_for, settings_for
from certdash.configuration.sections.base import Saved, Section, Values, refuse_if_used, validate
from certdash.inventory.models import Policy
from certdash.rotation.forms.repositories import RepositoryForm
from certdash.rotation.models import Repository
from certdash.runtime.encryption import unseal


class Named(Section):
    form: type[ModelForm]
    sealed_column = ""

    def afterwards(self, form: ModelForm) -> None:
        """What a page has done after a change or a deletion."""

    def secret_of(self, row: Any) -> bytes:
        sealed = getattr(row, self.sealed_column, "")
        return unseal(sealed) if sealed else b""

    def save(self, access: Access, values: Values, row: Any) -> Saved:
        before = audit.settings_of(row) if row else {}
        form = self.form(self.form_data(values), instance=copy(row))
        validate(form)
        is_replaced = self.secret_of(form.instance) != self.secret_of(row)
        if self.credential and not is_replaced:
            form.cleaned_data[self.credential] = "kept"  # a file gives the same one every time
        saved = editing.save(access.actor, form, before)
        self.afterwards(form)
        return Saved(saved, [self.credential] if is_replaced else [])

    def remove(self, access: Access, row: Any) -> None:
        self.afterwards(self.form(instance=row))
        editing.delete(access.actor, row)


class Channels(Named):
    name, noun, model, form = "channels", "channel", Channel, ChannelForm
    settings = settings_for(ChannelForm)
    credential, sealed_column = "url", "address"

    def afterwards(self, form: ModelForm) -> None:
        evaluate_and_retry()

    def remove(self, access: Access, row: Channel) -> None:
        refuse_if_used(f"route {route}" for route in row.routes.all())
        super().remove(access, row)


class Routes(Named):
    name, noun, model, form = "routes", "route", Route, RouteForm
    settings = settings_for(RouteForm)

    def afterwards(self, form: ModelForm) -> None:
        evaluate_and_retry()


class Policies(Named):
    name, noun, model, form = "policies", "policy", Policy, PolicyForm
    settings = settings_for(
        PolicyForm,
        renews_at_days=replace(
            setting_for(PolicyForm.base_fields["renews_at_days"]),
            type=Annotated[str, WithJsonSchema({"type": ["number", "string"]})],
        ),
    )

    def stored_value(self, row: Policy, name: str) -> Any:
        if name in ANNOTATION_FIELDS:
            return row.annotations.get(ANNOTATION_FIELDS[name])
        return getattr(row, name)

    def afterwards(self, form: ModelForm) -> None:
        scan_again(form)


class Repositories(Named):
    name, noun, model, form = "repositories", "repository", Repository, RepositoryForm
    settings = settings_for(RepositoryForm)
    credential, sealed_column = "token", "encrypted_token"
