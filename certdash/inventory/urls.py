from django.urls import path, re_path

from certdash.inventory.pages import (
    bulk,
    certificate,
    export,
    findings,
    listing,
    overview,
    places,
    saved,
    time_travel,
)

CERTIFICATE = r"^certificates/(?P<sha256>[0-9a-f]{64})"
SNOOZE = {"target": "alerts:snooze"}
ACKNOWLEDGE = {"target": "alerts:acknowledge"}
RESUME = {"target": "alerts:resume"}
REISSUE = {"target": "rotation:bulk"}

app_name = "inventory"
urlpatterns = [
    path("", overview.overview, name="overview"),
    path("inventory/", listing.inventory, name="list"),
    path("inventory.csv", export.export, name="csv"),
    path("inventory/views/", saved.save, name="save_view"),
    path("inventory/views/<int:pk>/delete/", saved.delete, name="delete_view"),
    path("inventory/snooze/", bulk.for_locations, SNOOZE, name="bulk_snooze"),
    path("inventory/reissue/", bulk.for_locations, REISSUE, name="bulk_reissue"),
    re_path(CERTIFICATE + r"/\Z", certificate.certificate_page, name="certificate"),
    re_path(CERTIFICATE + r"\.pem\Z", certificate.download, name="pem"),
    path("locations/<int:pk>/", places.location_page, name="location"),
    path("workload/", places.workload_page, name="workload"),
    path("findings/", findings.findings, name="findings"),
    path("findings/snooze/", bulk.for_findings, SNOOZE, name="snooze_findings"),
    path("findings/acknowledge/", bulk.for_findings, ACKNOWLEDGE, name="acknowledge_findings"),
    path("findings/resume/", bulk.for_findings, RESUME, name="resume_findings"),
    path("time-travel/", time_travel.time_travel, name="time_travel"),
]
