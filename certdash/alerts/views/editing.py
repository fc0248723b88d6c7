"""Saving and deleting settings, with what changed in the audit log."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.db import models, transaction
from django.forms import ModelForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from certdash.accounts import audit
from certdash.accounts.access import access_of
from certdash.accounts.views.submissions import posted


def edit(
    request: HttpRequest,
    form_class: type[ModelForm],
    pk: int | None,
    back: str,
    afterwards: Callable[[ModelForm], object],
    template: str = "alerts/edit.html",
) -> HttpResponse:
    model = form_class._meta.model
    noun = model._meta.model_name
    instance = None if pk is None else get_object_or_404(model, pk=pk)
    heading = f"Edit {noun} {instance}" if instance else f"New {noun}"
    form = form_class(posted(request), instance=instance)
    with transaction.atomic():
        if instance and "delete" in request.POST:
            verb, name, detail = "deleted", str(instance), {}
            instance.delete()
        elif form.is_valid():
            verb = "changed" if instance else "created"
            name, detail = str(form.save()), described(form)
        else:
            verb = ""
        if verb:
            audit.record(access_of(request).actor, f"{noun}.{verb}", target=name, settings=detail)
    if not verb:
        return render(request, template, {"form": form, "heading": heading, "back": back})
    afterwards(form)
    messages.success(request, f"The {noun} {name} was {verb}.")
    return redirect(back)


def described(form: ModelForm) -> dict[str, Any]:
    return {
        name: [str(each) for each in value] if isinstance(value, models.QuerySet) else value
        for name, value in form.cleaned_data.items()
    }
