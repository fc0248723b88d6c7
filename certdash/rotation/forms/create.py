"""The form for a new set of certificates."""

from django import forms
from django.http import HttpRequest

from certdash.accounts.access import access_of
from certdash.discovery.names import check_namespace
from certdash.rotation.forms.fields import ClusterChoice, Names, RotationForm, validator
from certdash.rotation.sources import presets
from certdash.rotation.sources.presets import PARTS, Preset, Slot

COLUMNS = {
    "namespace": "Namespace",
    "name": "Secret",
    "certificate_key": "Data key for certificate",
    "private_key": "Data key for private key",
}


class CreateForm(RotationForm):
    namespace = forms.CharField(validators=[validator(check_namespace)])
    names = Names(
        label="Server names",
        help_text="The host names or IP addresses that clients connect to, one on each line.",
    )
    days = forms.IntegerField(
        label="Lifetime in days", initial=365, min_value=1, max_value=presets.MOST_DAYS
    )
    key_type = forms.ChoiceField(choices=[(each, each) for each in presets.KEY_TYPES])

    def __init__(self, request: HttpRequest, preset: Preset, typed: dict[str, str]) -> None:
        super().__init__(request, initial={"namespace": preset.namespace, **typed})
        self.preset = preset
        self.fields["cluster"] = ClusterChoice(access_of(request))
        self.fields["names"].required = not preset.service
        for part in PARTS:
            for column in columns_of(part):
                self.fields[f"{part}-{column}"] = self.slot_field(part, column)

    def slot_field(self, part: str, column: str) -> forms.CharField:
        may_be_empty = column == "namespace" or PARTS[part].optional
        hint = {"namespace": "as above", "name": "not kept" if may_be_empty else ""}.get(column, "")
        return forms.CharField(
            label=COLUMNS[column],
            required=not may_be_empty,
            max_length=253,
            initial=getattr(self.preset.slots[part], column),
            widget=forms.TextInput(
                {"aria-label": f"{PARTS[part].label}: {COLUMNS[column]}", "placeholder": hint}
            ),
        )

    def typed(self) -> dict[str, str]:
        return {name: self.data.get(name, "") for name in self.fields}

    def rows(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [
            (PARTS[part].label, [self[f"{part}-{column}"] for column in columns_of(part)])
            for part in PARTS
        ]

    def slot(self, part: str) -> Slot | None:
        given = {column: self.cleaned_data[f"{part}-{column}"] for column in columns_of(part)}
        return Slot(**given) if given["name"] else None

    def options(self) -> presets.SetOptions:
        chosen = {key: self.cleaned_data[key] for key in ("namespace", "names", "days", "key_type")}
        slots = {part: self.slot(part) for part in PARTS}
        return presets.SetOptions(self.preset, slots=slots, **chosen)


def columns_of(part: str) -> list[str]:
    return [column for column in COLUMNS if column != "private_key" or PARTS[part].has_key]
