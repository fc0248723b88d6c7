"""The page on which admins say for how long history is kept."""

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods

from certdash.accounts import audit
from certdash.accounts.access import access_of, admin_required
from certdash.retention.forms import RetentionForm
from certdash.retention.models import DEFAULT_DAYS, Retention


@admin_required
@require_http_methods(["GET", "POST"])
def settings_page(request: HttpRequest) -> HttpResponse:
    retention = Retention.load()
    is_saving = request.method == "POST" and not retention.is_from_environment
    initial = {"prune": bool(retention.days), "days": retention.days or DEFAULT_DAYS}
    form = RetentionForm(request.POST if is_saving else None, initial=initial)
    if not form.is_valid():
        return render(request, "retention/settings.html", {"form": form, "retention": retention})
    days = form.cleaned_data["days"] if form.cleaned_data["prune"] else None
    with transaction.atomic():
        Retention.objects.update(days=days, is_chosen=True, due_at=timezone.now())
        change = {"before": retention.days or "for ever", "after": days or "for ever"}
        audit.record(access_of(request).actor, "retention.changed", changes={"days_kept": change})
    messages.success(request, "Saved.")
    return redirect("retention:settings")
