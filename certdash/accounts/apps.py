from django.apps import AppConfig
from django.contrib.auth.signals import user_logged_in, user_logged_out, user_login_failed
from django.db.models.signals import post_migrate


class AccountsConfig(AppConfig):
    name = "certdash.accounts"

    def ready(self) -> None:
        from certdash.accounts import append_only, sessions, throttle
        from certdash.runtime.clock import clock_set_back

        post_migrate.connect(append_only.protect, sender=self)
        user_logged_in.connect(sessions.record_sign_in)
        user_logged_out.connect(sessions.record_sign_out)
        user_login_failed.connect(sessions.record_failure)
        clock_set_back.connect(throttle.redate_failures)
