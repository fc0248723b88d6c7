from importlib import import_module

from django.apps import AppConfig


class AlertsConfig(AppConfig):
    name = "certdash.alerts"

    def ready(self) -> None:
        import_module("certdash.alerts.receivers")
        import_module("certdash.alerts.redating")
