import json
from typing import Any

from django import forms
from django.core.validators import RegexValidator

from certdash.discovery.names import NAMESPACE_NAME
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster
from certdash.inventory.queries.filters import DayField
from certdash.kube import uploads
from certdash.kube.kubeconfig import Context
from certdash.runtime.encryption import seal

MOST_NAMESPACES = 1000


class NamespacesField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        names = sorted(set(super().clean(value).replace(",", " ").split()))
        if len(names) > MOST_NAMESPACES:
            raise forms.ValidationError(
                f"List at most {MOST_NAMESPACES} namespaces, or leave this empty to scan them all."
            )
        if wrong := [name for name in names if not NAMESPACE_NAME.fullmatch(name)]:
            raise forms.ValidationError(f"{wrong[0]!r} is not a namespace name.")
        return names


class SettingsForm(forms.ModelForm[Cluster]):
    namespaces = NamespacesField(
        required=False,
        help_text="Leave empty to scan the whole cluster. If certdash has permissions in only "
        "some namespaces, list them, separated by commas.",
    )
    needs_approval = forms.BooleanField(
        required=False, label="A second person must approve each rotation"
    )

    class Meta:
        model = Cluster
        fields = ["namespaces", "needs_approval"]


class CredentialsForm(forms.Form):
    """Either a kubeconfig or a server and token. Neither is ever shown on the page again."""

    kubeconfig = forms.FileField(
        required=False,
        help_text="The output of kubectl config view --minify --flatten. At most 8 MiB.",
    )
    context = forms.CharField(required=False, help_text="Leave empty to use its current context.")
    server = forms.CharField(label="API server URL", required=False, max_length=1000)
    authority = forms.CharField(
        label="Certificate authority",
        required=False,
        widget=forms.Textarea({"rows": 4}),
        help_text="PEM or base64. Leave empty if a public CA signed the API server's certificate.",
    )
    token = forms.CharField(required=False, widget=forms.PasswordInput({"autocomplete": "off"}))

    def clean(self) -> None:
        if self.errors:
            return
        given = self.cleaned_data
        if bool(given["kubeconfig"]) == bool(given["server"] or given["token"]):
            raise forms.ValidationError("Give either a kubeconfig, or a server URL and a token.")
        try:
            if given["kubeconfig"]:
                self.connection = uploads.from_kubeconfig(
                    given["kubeconfig"].read(), given["context"]
                )
            else:
                self.connection = uploads.from_token(
                    given["server"], given["authority"], given["token"]
                )
        except CertdashError as error:
            raise forms.ValidationError(str(error)) from None

    def full_clean(self) -> None:
        super().full_clean()
        if self.is_bound and self.errors:
            # A whole kubeconfig is easily pasted here by mistake.
            self.data = {name: self.data[name] for name in self.data if name != "authority"}

    @property
    def warning(self) -> str:
        if self.connection.cluster.get("insecure-skip-tls-verify"):
            return "This kubeconfig does not verify the API server's certificate."
        return ""

    def apply_to(self, cluster: Cluster) -> None:
        connection: Context = self.connection
        document = uploads.as_document(connection, cluster.name)
        cluster.credentials = seal(json.dumps(document, default=str).encode())
        cluster.source, cluster.server = Cluster.Source.STORED, connection.server
        cluster.kubeconfig = cluster.context = ""


class NewClusterForm(SettingsForm):
    name = forms.CharField(
        max_length=150,
        validators=[RegexValidator(r"\A[\w.:/@-]+\Z", "Use only letters, digits and . : / @ _ -")],
        help_text="Pages, alerts and roles use this name for the cluster.",
    )

    class Meta(SettingsForm.Meta):
        fields = ["name", *SettingsForm.Meta.fields]


class RenamingForm(NewClusterForm):
    """A name that is left out or unchanged stays, even if it came from a kubeconfig."""

    def __init__(self, data: Any, instance: Cluster) -> None:
        super().__init__(data, instance=instance)
        name = self.fields["name"]
        name.help_text = "Roles, tokens, routes, policies and history follow a new name."
        if data is not None and data.get("name", instance.name) == instance.name:
            self.data = data.copy()
            self.data["name"] = instance.name
            name.validators.clear()


class EndpointForm(forms.Form):
    address = forms.CharField(
        max_length=300,
        help_text="HOST or HOST:PORT. For STARTTLS, postgres://HOST:PORT or smtp://HOST:PORT.",
    )
    server_name = forms.CharField(
        required=False, max_length=253, help_text="The SNI name, if it is not the host."
    )
    cluster = forms.ModelChoiceField(
        Cluster.objects.all(),
        empty_label=None,
        help_text="It is shown and alerted as a part of this cluster.",
    )
    namespace = forms.CharField(
        required=False, max_length=63, help_text="Its viewers and its contact get it too."
    )


class WorkloadForm(forms.Form):
    cluster = forms.IntegerField()
    kind = forms.CharField()
    namespace = forms.CharField(required=False)
    name = forms.CharField()


class DayForm(forms.Form):
    date = DayField(required=False)


class SavedViewForm(forms.Form):
    name = forms.CharField(max_length=60)
    query = forms.CharField(max_length=4000, required=False)
