"""The forms that add CAs to a bundle, and remove them."""

from typing import Any

from django import forms
from django.http import HttpRequest

from certdash.accounts.access import access_of
from certdash.discovery.names import check_key, check_name, check_namespace
from certdash.discovery.snapshot import Ref
from certdash.errors import UsageError
from certdash.inventory.models import Certificate, Location
from certdash.pki import uploads
from certdash.rotation import goals
from certdash.rotation.forms.fields import ClusterChoice, Files, Pasted, RotationForm, validator

EDITABLE_KINDS = ("ConfigMap", "Secret")


class AddForm(RotationForm):
    certificate_file = Files("CA file", "PEM, DER or PKCS#7.")
    certificate = Pasted("Or paste the CA", "-----BEGIN CERTIFICATE-----")
    key = forms.CharField(
        label="Data key",
        validators=[validator(check_key)],
        help_text="The key is created if it does not exist. For Argo CD, use the host name.",
    )

    def goal(self, ref: Ref) -> goals.EditTrust:
        values = self.supplied("certificate_file", "certificate")
        remove = tuple(self.cleaned_data.get("remove", ()))
        if not (values or remove):
            raise UsageError("Give a CA to add, select one to remove, or do both to replace it.")
        add = uploads.read_certificates(*values) if values else ()
        return goals.EditTrust(ref, self.cleaned_data["key"], goals.as_der(add), remove)


class EditForm(AddForm):
    def __init__(self, request: HttpRequest, location: Location, held: list[Certificate]) -> None:
        super().__init__(request, initial={"key": location.key})
        choices = [(each.sha256, each.label) for each in held]
        self.fields["remove"] = forms.MultipleChoiceField(choices=choices, required=False)


class AnywhereForm(AddForm):
    """For an object that holds no certificate yet, and so is not in the inventory."""

    kind = forms.ChoiceField(choices=[(kind, kind) for kind in EDITABLE_KINDS])
    namespace = forms.CharField(validators=[validator(check_namespace)])
    name = forms.CharField(validators=[validator(check_name)])

    def __init__(self, request: HttpRequest, **options: Any) -> None:
        super().__init__(request, **options)
        self.fields["cluster"] = ClusterChoice(access_of(request))
