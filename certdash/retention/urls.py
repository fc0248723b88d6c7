from django.urls import path

from certdash.retention import views

app_name = "retention"
urlpatterns = [path("retention/", views.settings_page, name="settings")]
