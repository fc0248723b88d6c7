"""The admin's pages for routes, channels and test messages."""

from collections.abc import Iterator

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from certdash.accounts import audit
from certdash.accounts.access import access_of, admin_required
from certdash.alerts.addresses import sift_addresses
from certdash.alerts.delivery import outbox, sending
from certdash.alerts.delivery.smtp import parse_mail_url
from certdash.alerts.evaluation import routing
from certdash.alerts.forms.routes import ChannelForm, RouteForm, TestForm
from certdash.alerts.models import Channel, Evaluation, Route
from certdash.alerts.queries import recipient_names
from certdash.alerts.views.editing import edit
from certdash.inventory.models import Cluster

MOST_CONTACTS_SHOWN = 100


@admin_required
def routes(request: HttpRequest) -> HttpResponse:
    # Those with an unusable address come first, so that the limit never hides one.
    contacts = sorted(namespace_contacts(), key=lambda contact: not contact["unused"])
    url = settings.CERTDASH_EMAIL_URL
    context = {
        "routes": Route.objects.select_related("cluster").prefetch_related("channels"),
        "channels": Channel.objects.prefetch_related("routes"),
        "contacts": contacts[:MOST_CONTACTS_SHOWN],
        "contact_count": len(contacts),
        "server": parse_mail_url(url) if url else None,
        "sender": settings.CERTDASH_EMAIL_FROM,
        "default_recipients": settings.CERTDASH_ALERT_TO,
        "digest": settings.CERTDASH_DIGEST,
        "has_heartbeat": bool(settings.CERTDASH_HEARTBEAT_URL),
        "evaluation": Evaluation.objects.first(),
    }
    return render(request, "alerts/routes.html", context)


def namespace_contacts() -> Iterator[dict[str, object]]:
    for cluster in Cluster.objects.all():
        for namespace, annotation in sorted(cluster.contacts.items()):
            usable, unusable = sift_addresses(annotation)
            yield {
                "cluster": cluster.name,
                "namespace": namespace,
                "addresses": usable[: routing.MOST_CONTACTS],
                "unused": unusable + usable[routing.MOST_CONTACTS :],
            }


def evaluate_and_retry() -> None:
    now = timezone.now()
    Evaluation.objects.update(due_at=now)
    outbox.retry_now(now)


@admin_required
def route(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    return edit(request, RouteForm, pk, "alerts:routes", lambda _: evaluate_and_retry())


@admin_required
def channel(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    return edit(request, ChannelForm, pk, "alerts:routes", lambda _: evaluate_and_retry())


@admin_required
@require_POST
def send_test(request: HttpRequest) -> HttpResponse:
    form, actor = TestForm(request.POST), access_of(request).actor
    if not form.is_valid():
        messages.error(request, " ".join(str(errors[0]) for errors in form.errors.values()))
    elif not (recipients := form.recipients() or settings.CERTDASH_ALERT_TO):
        messages.error(request, "Give an address to send the test to.")
    else:
        names = recipient_names()
        audit.record(actor, "alert.tested", recipients=[names(each) for each in recipients])
        for sent in sending.send_test(recipients, actor):
            if sent.sent_at:
                messages.success(request, f"The test was sent to {names(sent.recipient)}.")
            else:
                messages.error(request, f"The test to {names(sent.recipient)} failed. {sent.error}")
    return redirect("alerts:routes")


@admin_required
@require_POST
def retry(request: HttpRequest) -> HttpResponse:
    audit.record(access_of(request).actor, "alert.retried")
    evaluate_and_retry()
    messages.success(request, "Unsent messages are being tried again.")
    return redirect("alerts:outbox")
