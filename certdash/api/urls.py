from django.urls import path

from certdash.api.metrics.view import metrics
from certdash.api.v1 import app, reference

urlpatterns = [
    path("api/v1/docs", reference.page, name="api_reference"),
    path("api/v1/openapi.json", reference.openapi, name="api_schema"),
    path("api/v1/", app.urls()),
    path("metrics", metrics, name="metrics"),
]
