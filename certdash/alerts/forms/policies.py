import re
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django import forms

from certdash.alerts.forms.fields import MOST_DAYS, AssignedForm, LinesField, ListField
from certdash.discovery import annotations
from certdash.discovery.cert_manager import EXTERNAL_KIND
from certdash.discovery.names import OBJECT_NAME
from certdash.discovery.resources import RESOURCES
from certdash.inventory.models import Policy
from certdash.inventory.models.policies import WEEKDAYS

LIMITS = ("max_lifetime_days", "min_rsa_bits", "min_ec_bits", "allowed_issuers", "warning_days")
# The form has a field for each annotation, named as in Declared.
ANNOTATION_FIELDS = {field: name for name, (field, _) in annotations.ANNOTATIONS.items()}


@cache
def zones() -> list[tuple[str, str]]:
    return [(name, name) for name in ["UTC", *sorted(available_timezones() - {"UTC", "localtime"})]]


def number(label: str, least: int, most: int, help_text: str = "") -> forms.IntegerField:
    return forms.IntegerField(
        label=label, min_value=least, max_value=most, required=False, help_text=help_text
    )


class ObjectsField(ListField):
    def entry(self, word: str) -> str:
        if not re.fullmatch(r"([a-z]{1,63}/)?[a-z0-9*?.:-]{1,253}", word.lower()):
            raise forms.ValidationError(
                f"{word[:80]!r} is not NAME or KIND/NAME; use letters, digits, dots, - and *."
            )
        kind, _, _ = word.lower().rpartition("/")
        if kind and kind not in {each.kind.lower() for each in RESOURCES}:
            raise forms.ValidationError(
                f"{kind!r} is not a kind that certdash scans. A namespace goes under Namespaces."
            )
        return word.lower()


def annotation(label: str, help_text: str) -> forms.CharField:
    return forms.CharField(label=label, help_text=help_text, required=False, max_length=6000)


class PolicyForm(AssignedForm):
    annotated_objects = ObjectsField(
        label="Objects", help_text="Names or patterns, such as Secret/legacy-tls, test-*."
    )
    renews_at_days = annotation("Renews itself at, in days", "Days before expiry.")
    ignored = annotation("Ignore, with this reason", "They stay listed, and send no alert.")
    never_rotate = forms.BooleanField(
        required=False, help_text="Refuse every rotation that would write them."
    )
    used_by = annotation("Used by", "Workloads in the same namespace, such as Deployment/web.")
    password_from = annotation(
        "Keystore password is in", "KEY or SECRET/KEY. Never enter the password itself."
    )
    max_lifetime_days = number("Longest lifetime, in days", 1, 36500)
    min_rsa_bits = number("Smallest RSA key, in bits", 1024, 16384)
    min_ec_bits = number("Smallest elliptic-curve key, in bits", 160, 521)
    warning_days = number(
        "Days of warning",
        1,
        MOST_DAYS,
        "Days before expiry to open a finding. Leave empty for 30, or a third of the "
        "lifetime if that is less.",
    )
    allowed_issuers = LinesField(
        help_text="One on each line: an issuer's name, a pattern such as *Let's Encrypt*, or a "
        "CA's SHA-256 fingerprint. Leave empty to allow any issuer."
    )
    issuer = forms.RegexField(
        rf"\A(?:(?:(?:Cluster)?Issuer|{EXTERNAL_KIND.pattern})/{OBJECT_NAME.pattern}|[\w.-]+)\Z",
        label="Reissue from",
        required=False,
        strip=True,
        max_length=300,
        error_messages={
            "invalid": "Write Issuer/NAME, ClusterIssuer/NAME, KIND.GROUP/NAME or a Vault's name."
        },
        help_text="For Remediate: cert-manager's Issuer/NAME or ClusterIssuer/NAME, or a Vault's "
        "name. Leave empty to use the CA's key in the cluster.",
    )
    window_days = forms.TypedMultipleChoiceField(
        label="Days",
        choices=list(enumerate(WEEKDAYS)),
        coerce=int,
        required=False,
        widget=forms.CheckboxSelectMultiple(attrs={"class": "choices-in-line"}),
    )
    window_hours = forms.IntegerField(
        label="Length, in hours", min_value=1, max_value=24, initial=4
    )
    window_zone = forms.ChoiceField(label="Time zone", choices=zones, initial="UTC")

    class Meta:
        model = Policy
        fields = [
            *("name", "cluster", "namespaces", "effect", *LIMITS, "issuer", "annotated_objects"),
            *("window_days", "window_start", "window_hours", "window_zone"),
        ]
        labels = {"window_start": "Starts at"}
        help_texts = {
            "effect": "Audit opens a finding for each violation. Remediate also reissues the "
            "certificate during the maintenance window, if the plan needs no confirmation. "
            "Restart on change audits, and restarts the workloads that are stale after a renewal."
        }
        widgets = {"window_start": forms.TimeInput(format="%H:%M", attrs={"type": "time"})}

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        stored = self.instance.annotations
        self.initial.update({field: stored.get(name) for field, name in ANNOTATION_FIELDS.items()})

    def given_annotations(self) -> dict[str, str]:
        given = {}
        for field, name in ANNOTATION_FIELDS.items():
            if value := self.cleaned_data.get(field):
                given[name] = "true" if value is True else value
                try:
                    annotations.ANNOTATIONS[name][1](given[name])
                except annotations.Malformed as error:
                    self.add_error(field, f"This {error}.")
        return given

    def clean_window_days(self) -> list[int]:
        return sorted(set(self.cleaned_data["window_days"]))

    def clean(self) -> None:
        super().clean()
        given = self.cleaned_data
        assigned = self.instance.annotations = self.given_annotations()
        if assigned and given.get("annotated_objects") == []:
            self.add_error("annotated_objects", "Name the objects, or enter * for all of them.")
        if given.get("annotated_objects") and not assigned:
            self.add_error("annotated_objects", "Set at least one annotation for these objects.")
        has_purpose = (
            assigned or given.get("issuer") or given.get("effect") == Policy.Effect.RESTART
        )
        if not self.errors and not has_purpose and not any(given[limit] for limit in LIMITS):
            self.add_error(None, "Set at least one limit, the days of warning, or an annotation.")
        if given.get("effect") in Policy.ACTING and given.get("window_days") == []:
            self.add_error("window_days", "Select the days on which certdash may remediate.")
