"""What `apply` and `export` ask of each list in a file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS
from django.db.models import Model
from django.forms import BaseForm

from certdash.accounts.access import Access
from certdash.configuration.faults import Invalid
from certdash.configuration.fields import Setting
from certdash.errors import CertdashError
from certdash.text import listed

Values = dict[str, Any]  # as a file has them


@dataclass
class Saved:
    row: Any
    replaced: list[str] = field(default_factory=list)  # the credentials with a new value
    notes: list[str] = field(default_factory=list)


class Section:
    name: str  # of the list
    noun: str
    model: type[Model]
    settings: dict[str, Setting]
    credential = ""  # the field that an export refers to a stored credential with

    def rows(self) -> Iterable[Any]:
        return self.model._default_manager.all()

    def key_of_row(self, row: Any) -> str:
        """Tells one row from another, and names it in messages."""
        return str(row.name)

    def key_of_entry(self, values: Values) -> str:
        return str(values["name"])

    def stored_value(self, row: Any, name: str) -> Any:
        return getattr(row, name)

    def values_of(self, row: Any) -> Values:
        """Without credentials."""
        plain = ((name, each) for name, each in self.settings.items() if not each.is_credential)
        return {name: each.to_file(self.stored_value(row, name)) for name, each in plain}

    def briefly(self, values: Values) -> Values:
        """Without what a file may leave out."""
        defaults = {name: each.default for name, each in self.settings.items()}
        return {k: v for k, v in values.items() if v != defaults[k] and (v or defaults[k])}

    def has_credential(self, row: Any) -> bool:
        return bool(self.credential)

    def completed(self, values: Values, row: Any) -> Values:
        """With whatever a file that says nothing leaves as it is."""
        return values

    def save(self, access: Access, values: Values, row: Any) -> Saved:
        """Validates, stores and audits. `values` has credentials in clear, or None to keep one."""
        raise NotImplementedError

    def remove(self, access: Access, row: Any) -> None:
        raise NotImplementedError

    def replaced_by(self, declared: list[Any]) -> Callable[[Any], bool]:
        """Whether a row that a file dropped was really edited into one of these."""
        return lambda row: False

    def refuse_successor(self, row: Any, created: list[Any]) -> None:
        """Raises if one of the new rows is this one under another name, and that loses data."""

    def outlives_files(self, row: Any) -> bool:
        return False

    def form_data(self, values: Values) -> dict[str, Any]:
        data = {}
        for name, value in values.items():
            try:
                data[name] = self.settings[name].to_form(value)
            except CertdashError as error:
                raise Invalid((name, str(error))) from None
        return data


def validate(*forms: BaseForm, names: dict[str, str] | None = None) -> None:
    """`names` has the file's word for a field that the form calls something else."""
    called = {NON_FIELD_ERRORS: "", **(names or {})}
    errors = [
        (called.get(name, name), str(message))
        for form in forms
        for name, messages in form.errors.items()
        for message in messages
    ]
    if errors:
        raise Invalid(*errors)


def refuse_if_used(users: Iterable[str]) -> None:
    if used := listed(users, most=10):
        raise CertdashError(f"It is still used by {used}. Change or delete that first.")
