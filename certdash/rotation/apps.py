from django.apps import AppConfig


class RotationConfig(AppConfig):
    name = "certdash.rotation"

    def ready(self) -> None:
        from certdash.inventory.signals import snapshot_recorded
        from certdash.rotation.reverted.receivers import check_reverts

        snapshot_recorded.connect(check_reverts)
