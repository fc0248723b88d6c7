from django.urls import include, path

handler500 = "certdash.runtime.processes.health.server_error"

urlpatterns = [
    path("", include("certdash.inventory.urls")),
    path("", include("certdash.alerts.urls")),
    path("", include("certdash.rotation.urls")),
    path("", include("certdash.reports.urls")),
    path("", include("certdash.retention.urls")),
    path("", include("certdash.accounts.urls")),
    path("", include("certdash.api.urls")),
]
