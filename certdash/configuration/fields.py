"""How a form's field is written in a file. The forms alone say which values are allowed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

from django import forms
from django.db.models import Model
from pydantic import AfterValidator, Field, StringConstraints

from certdash.alerts.forms.fields import ListField, ThresholdsField
from certdash.configuration.credentials import Reference
from certdash.errors import CertdashError
from certdash.inventory.forms import NamespacesField

REQUIRED: Any = ...


def one_item(text: str) -> str:
    # A form would drop it, and an empty list means every namespace.
    if not text.strip(",; \t\r\n"):
        raise ValueError("This item is empty.")
    return text


Name = Annotated[str, StringConstraints(min_length=1)]
Item = Annotated[str, AfterValidator(one_item)]


def unchanged(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Setting:
    type: Any
    default: Any
    to_form: Callable[[Any], Any] = unchanged
    to_file: Callable[[Any], Any] = unchanged  # takes the stored value
    description: str = ""

    @property
    def is_credential(self) -> bool:
        return self.type is Reference


def list_of(item: Any = Item, joiner: str = ", ") -> Setting:
    return Setting(list[item], [], lambda items: joiner.join(map(str, items)), list)


def one_of(codes: Mapping[str, Any], default: Any = REQUIRED) -> Setting:
    """`codes` gives what is stored for each word."""
    words = {code: word for word, code in codes.items()}
    return Setting(Literal[tuple(codes)], default, codes.get, words.get)


def several_of(one: Setting) -> Setting:
    return Setting(
        list[one.type],  # type: ignore[name-defined]
        [],
        lambda words: [one.to_form(word) for word in words],
        lambda codes: [one.to_file(code) for code in codes],
    )


def key_of(model: type[Model], name: str | None) -> Any:
    if name is None:
        return None
    if found := model._default_manager.filter(name=name).values_list("pk", flat=True).first():
        return found
    raise CertdashError(f"{name[:80]!r} is not the name of a {model._meta.verbose_name}.")


def setting_for(field: forms.Field) -> Setting:
    setting = shape_of(field)
    is_required = field.required and field.initial is None and not setting.is_credential
    default = setting.default if field.initial is None else setting.to_file(field.initial)
    # The help for a list says how to type it into one box.
    help_text = "" if setting.default == [] or setting.is_credential else str(field.help_text)
    return replace(setting, default=REQUIRED if is_required else default, description=help_text)


def shape_of(field: Any) -> Setting:
    if isinstance(field.widget, forms.PasswordInput | forms.FileInput):
        return Setting(Reference, None)
    match field:
        case forms.ModelChoiceField():
            rows: Any = field.queryset
            one = Setting(Name, None, partial(key_of, rows.model), lambda row: row and row.name)
            if isinstance(field, forms.ModelMultipleChoiceField):
                return replace(several_of(one), to_file=lambda rows: [r.name for r in rows.all()])
            return one
        case forms.MultipleChoiceField():
            return several_of(one_of({label.lower(): code for code, label in field.choices}))  # type: ignore
        case forms.TypedChoiceField():
            choices: Any = field.choices
            return one_of({c if isinstance(c, str) else label: c for c, label in choices if c})
        case ThresholdsField():
            return list_of(int)
        case ListField():
            return list_of(joiner=field.joiner)
        case NamespacesField():
            return list_of()
        case forms.BooleanField():
            return Setting(bool, False, to_file=bool)
        case forms.IntegerField():
            bounds: Any = {"ge": field.min_value, "le": field.max_value}
            return Setting(Annotated[int, Field(**bounds)], None)
        case forms.TimeField():
            return Setting(str, "", to_file=lambda time: time.isoformat().removesuffix(":00"))
        case forms.CharField() | forms.ChoiceField():
            return Setting(str, "", to_file=lambda text: text or "")
    raise TypeError(f"A file has no way to write a {type(field).__name__}.")


def settings_for(*form_classes: Any, **special: Setting) -> dict[str, Setting]:
    fields = {name: each for form in form_classes for name, each in form.base_fields.items()}
    first = getattr(form_classes[0], "field_order", None) or []
    return {name: special.get(name) or setting_for(fields[name]) for name in [*first, *fields]}
