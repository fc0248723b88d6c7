"""Saving and deleting settings, with what changed in the audit log."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import Model
from django.forms import ModelForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from certdash.accounts import audit
from certdash.accounts.access import access_of
from certdash.accounts.dependents import record_deletion
from certdash.accounts.views.submissions import posted


def edit(
    request: HttpRequest,
    form_class: type[ModelForm],
    pk: int | None,
    back: str,
    afterwards: Callable[[ModelForm], object],
    template: str = "alerts/edit.html",
    initial: dict[str, str] | None = None,
) -> HttpResponse:
    model = form_class._meta.model
    noun = model._meta.model_name
    instance = None if pk is None else get_object_or_404(model, pk=pk)
    heading = f"Edit {noun} {instance}" if instance else f"New {noun}"
    form = form_class(posted(request), instance=instance, initial=initial)
    actor, before = access_of(request).actor, audit.settings_of(instance) if instance else {}
    with transaction.atomic():
        if instance and "delete" in request.POST:
            verb, name = "deleted", str(instance)
            delete(actor, instance)
        elif form.is_valid():
            verb, name = "changed" if instance else "created", str(save(actor, form, before))
        else:
            verb = ""
    if not verb:
        return render(request, template, {"form": form, "heading": heading, "back": back})
    afterwards(form)
    messages.success(request, f"The {noun} {name} was {verb}.")
    return redirect(back)


def save(actor: str, form: ModelForm, before: dict[str, Any]) -> Model:
    """`before` is the row's settings before the form was validated, or empty for a new row."""
    row = form.save()
    action = f"{row._meta.model_name}.{'changed' if before else 'created'}"
    audit.record(actor, action, target=str(row), **described(form, before))
    return row


def delete(actor: str, row: Model) -> None:
    action = f"{row._meta.model_name}.deleted"
    record_deletion(actor, action, row, target=str(row), settings=audit.settings_of(row))
    row.delete()


def described(form: ModelForm, before: dict[str, Any]) -> dict[str, Any]:
    after = audit.settings_of(form.instance)
    detail: dict[str, Any] = {"settings": after}
    if before:
        detail["changes"] = audit.changes(before, after)
        if form.cleaned_data.get("url") == "replaced":  # a channel's, which is a credential
            detail["address"] = "replaced"
        if form.cleaned_data.get("token") == "replaced":  # a repository's
            detail["token"] = "replaced"
    return detail
