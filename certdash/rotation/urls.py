from django.urls import path, re_path

from certdash.inventory.views.live import live
from certdash.rotation.views import (
    bulk,
    create,
    csr,
    detail,
    keys,
    listing,
    pending,
    repositories,
    source,
    trust,
)

KEY = r"^keys/(?P<sha256>[0-9a-f]{64})"

app_name = "rotation"
urlpatterns = [
    # These take a location.
    path("rotations/for/<int:pk>/", source.start, name="start"),
    path("rotations/for/<int:pk>/source/", source.source, name="source"),
    path("rotations/for/<int:pk>/source/<slug:slug>/", source.source, name="source"),
    path("rotations/for/<int:pk>/restart/", source.restart, name="restart"),
    path("rotations/for/<int:pk>/trust/", trust.edit, name="trust"),
    # These take a signing request.
    path("rotations/requests/<int:pk>/", csr.show, name="request"),
    path("rotations/requests/<int:pk>/csr", csr.download, name="request_download"),
    path("rotations/requests/<int:pk>/discard/", csr.discard, name="request_discard"),
    # These take a rotation.
    path("rotations/<int:pk>/", detail.detail, name="detail"),
    path("rotations/<int:pk>/start/", detail.begin, name="begin"),
    path("rotations/<int:pk>/replan/", detail.replan, name="replan"),
    path("rotations/<int:pk>/approve/", detail.approve, name="approve"),
    path("rotations/<int:pk>/confirm/", detail.confirm, name="confirm"),
    path("rotations/<int:pk>/rollback/", detail.rollback, name="rollback"),
    path("rotations/<int:pk>/cancel/", detail.cancel, name="cancel"),
    path("rotations/<int:pk>/abandon/", detail.abandon, name="abandon"),
    path("rotations/<int:pk>/bundle.pem", detail.bundle, name="bundle"),
    path("rotations/<int:pk>/certificate.pem", detail.certificate, name="certificate"),
    # These take nothing.
    path("rotations/", live(listing.rotations), name="list"),
    path("rotations/waiting/", pending.show, name="waiting"),
    path("rotations/freeze/", listing.freeze, name="freeze"),
    path("rotations/unfreeze/", listing.unfreeze, name="unfreeze"),
    path("rotations/bulk/", live(bulk.review), name="bulk"),
    path("rotations/bulk/plan/", bulk.plan_all, name="bulk_plan_all"),
    path("rotations/bulk/start/", bulk.begin, name="bulk_begin"),
    path("rotations/trust/", trust.add_anywhere, name="add_trust"),
    path("rotations/new/", create.create, name="create"),
    path("keys/", keys.key_list, name="keys"),
    # These take a key's fingerprint.
    re_path(KEY + r"/\Z", live(keys.key_page), name="key"),
    re_path(KEY + r"/plan/\Z", keys.plan, name="key_plan"),
    re_path(KEY + r"/unmark/\Z", keys.unmark, name="key_unmark"),
    # For admins.
    path("repositories/", repositories.repositories, name="repositories"),
    path("repositories/new/", repositories.repository, name="new_repository"),
    path("repositories/<int:pk>/", repositories.repository, name="repository"),
]
