from django.urls import path

from certdash.inventory.clusters import editing, views

app_name = "clusters"
urlpatterns = [
    path("", views.cluster_list, name="list"),
    path("scan/", views.scan_all, name="scan_all"),
    path("add/", editing.add, name="add"),
    path("<int:pk>/", views.detail, name="detail"),
    path("<int:pk>/scan/", views.scan, name="scan"),
    path("<int:pk>/permissions/", views.permissions, name="permissions"),
    path("<int:pk>/settings/", editing.edit, name="edit"),
    path("<int:pk>/credentials/", editing.replace_credentials, name="credentials"),
    path("<int:pk>/remove/", editing.remove, name="remove"),
]
