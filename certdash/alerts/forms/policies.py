from functools import cache
from zoneinfo import available_timezones

from django import forms

from certdash.alerts.forms.fields import MOST_DAYS, AssignedForm, LinesField
from certdash.inventory.models import Policy
from certdash.inventory.models.policies import WEEKDAYS

LIMITS = ("max_lifetime_days", "min_rsa_bits", "min_ec_bits", "allowed_issuers", "warning_days")


@cache
def zones() -> list[tuple[str, str]]:
    return [(name, name) for name in ["UTC", *sorted(available_timezones() - {"UTC", "localtime"})]]


def number(label: str, least: int, most: int, help_text: str = "") -> forms.IntegerField:
    return forms.IntegerField(
        label=label, min_value=least, max_value=most, required=False, help_text=help_text
    )


class PolicyForm(AssignedForm):
    max_lifetime_days = number("Longest lifetime, in days", 1, 36500)
    min_rsa_bits = number("Smallest RSA key, in bits", 1024, 16384)
    min_ec_bits = number("Smallest elliptic-curve key, in bits", 160, 521)
    warning_days = number(
        "Days of warning",
        1,
        MOST_DAYS,
        "Days before expiry to open a finding. Leave empty for 30.",
    )
    allowed_issuers = LinesField(
        help_text="One on each line: an issuer's name, a pattern such as *Let's Encrypt*, or a "
        "CA's SHA-256 fingerprint. Leave empty to allow any issuer."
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
            *("name", "cluster", "namespaces", "effect", *LIMITS),
            *("window_days", "window_start", "window_hours", "window_zone"),
        ]
        labels = {"window_start": "Starts at"}
        help_texts = {
            "effect": "Audit opens a finding for each violation. Remediate also reissues the "
            "certificate during the maintenance window, if the plan needs no confirmation."
        }
        widgets = {"window_start": forms.TimeInput(format="%H:%M", attrs={"type": "time"})}

    def clean_window_days(self) -> list[int]:
        return sorted(set(self.cleaned_data["window_days"]))

    def clean(self) -> None:
        super().clean()
        given = self.cleaned_data
        if not self.errors and not any(given[limit] for limit in LIMITS):
            self.add_error(None, "Set at least one limit, or the days of warning.")
        if given.get("effect") == Policy.Effect.REMEDIATE and given.get("window_days") == []:
            self.add_error("window_days", "Select the days on which certdash may remediate.")
