from django.urls import include, path

urlpatterns = [
    path("", include("certdash.inventory.urls")),
    path("clusters/", include("certdash.inventory.clusters.urls")),
    path("", include("certdash.alerts.urls")),
    path("", include("certdash.rotation.urls")),
    path("", include("certdash.accounts.urls")),
    path("", include("certdash.api.urls")),
]
