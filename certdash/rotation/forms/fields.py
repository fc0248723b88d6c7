"""Form parts that take keys and certificates, and never write one back into a page."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest

from certdash.accounts.access import Access, Role
from certdash.errors import CertdashError
from certdash.inventory.models import Cluster

# Spelling checkers may send what is typed to a server, and autocomplete stores it.
PRIVATE = {"spellcheck": "false", "autocomplete": "off", "autocapitalize": "off"}


class RotationForm(forms.Form):
    def __init__(self, request: HttpRequest, **options: Any) -> None:
        posted = (request.POST.copy(), request.FILES) if request.method == "POST" else ()
        super().__init__(*posted, **options)
        self.size = int(request.META.get("CONTENT_LENGTH") or 0)

    def full_clean(self) -> None:
        misplaced = [name for name in self.fields if self.holds_misplaced_key(name)]
        for name in misplaced:
            self.data[name] = ""  # type: ignore[index]
        super().full_clean()
        for name in misplaced:
            self.errors.pop(name, None)
            self.add_error(name, "That was a private key, which does not belong here.")

    def holds_misplaced_key(self, name: str) -> bool:
        is_shown = not isinstance(self.fields[name], Pasted)
        return is_shown and "PRIVATE KEY-" in self.data.get(name, "")

    def clean(self) -> None:
        # Django drops the files of a request that it will not hold in memory, and says nothing.
        if self.size > settings.FILE_UPLOAD_MAX_MEMORY_SIZE:
            raise forms.ValidationError("That is more than 1 MiB, too large to store.")

    def supplied(self, *names: str) -> list[bytes]:
        """What was uploaded or pasted into these fields."""
        return [value for name in names for value in self.cleaned_data[name]]

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        try:
            yield
        except CertdashError as error:
            self.add_error(None, str(error))


class Blank(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class Pasted(forms.Field):
    def __init__(self, label: str, placeholder: str = "", rows: int = 6) -> None:
        widget = Blank({"rows": rows, "placeholder": placeholder, **PRIVATE})
        super().__init__(label=label, required=False, widget=widget)

    def to_python(self, value: Any) -> list[bytes]:
        return [value.encode(errors="replace")] if value and value.strip() else []


class ManyFiles(forms.FileInput):
    allow_multiple_selected = True


class Files(forms.Field):
    def __init__(self, label: str, help_text: str = "") -> None:
        super().__init__(label=label, help_text=help_text, required=False, widget=ManyFiles)

    def to_python(self, value: list[UploadedFile] | None) -> list[bytes]:
        return [file.read() for file in value or ()]


class Names(forms.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=30_000, widget=forms.Textarea({"rows": 3}), **options)

    def clean(self, value: Any) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^\s,;]+", super().clean(value))))


class ClusterChoice(forms.ModelChoiceField):
    def __init__(self, access: Access) -> None:
        clusters = Cluster.objects.filter(access.clusters_q(Role.OPERATOR))
        super().__init__(clusters, label="Cluster", empty_label=None)


def validator(check: Callable[[str], object]) -> Callable[[str], None]:
    def validate(text: str) -> None:
        try:
            check(text)
        except CertdashError as error:
            raise forms.ValidationError(str(error)) from None

    return validate
