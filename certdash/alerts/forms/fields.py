"""The fields that the route and policy forms share. Most are lists typed into one box."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms

from certdash.alerts.addresses import parse_addresses
from certdash.discovery.names import NAMESPACE_GLOB
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster

MOST_ENTRIES = 200
MOST_DAYS = 3650


@contextmanager
def as_field_error() -> Iterator[None]:
    try:
        yield
    except CertdashError as error:
        raise forms.ValidationError(str(error)) from None


class ListField(forms.CharField):
    separator = r"[,;\s]+"
    joiner = ", "

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"required": False, "max_length": 32_000, **options})

    def prepare_value(self, value: Any) -> Any:
        return self.joiner.join(map(str, value)) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[Any]:
        entries = self.parse(super().clean(value))
        if len(entries) > MOST_ENTRIES:
            raise forms.ValidationError(f"Give at most {MOST_ENTRIES} entries.")
        return entries

    def parse(self, text: str) -> list[Any]:
        words = (word.strip() for word in re.split(self.separator, text))
        return list(dict.fromkeys(self.entry(word) for word in words if word))

    def entry(self, word: str) -> Any:
        return word


class LinesField(ListField):
    separator = r"[\r\n]+"
    joiner = "\n"
    widget = forms.Textarea(attrs={"rows": 3})


class AddressesField(ListField):
    def parse(self, text: str) -> list[str]:
        with as_field_error():
            return parse_addresses(text)


class NamespacesField(ListField):
    def entry(self, word: str) -> str:
        if not NAMESPACE_GLOB.fullmatch(word):
            raise forms.ValidationError(
                f"{word[:80]!r} is not a namespace; use lower-case letters, digits, - and *."
            )
        return word


class ThresholdsField(ListField):
    def parse(self, text: str) -> list[int]:
        return sorted(super().parse(re.sub(r"(?<=\d) ?d(ays?)?\b", "", text)), reverse=True)

    def entry(self, word: str) -> int:
        if not re.fullmatch(r"[0-9]{1,4}", word) or int(word) > MOST_DAYS:
            raise forms.ValidationError(
                f"{word[:80]!r} is not a whole number of days from 0 to {MOST_DAYS}."
            )
        return int(word)


class AssignedForm(forms.ModelForm):
    """For what is assigned to clusters and namespaces: a route or a policy."""

    cluster = forms.ModelChoiceField(Cluster.objects, required=False, empty_label="Every cluster")
    namespaces = NamespacesField(
        help_text="Names or patterns, such as shop, team-*. Leave empty for every namespace."
    )
