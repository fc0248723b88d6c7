"""`manage.py flush` empties the whole database, which the audit log's triggers would refuse."""

from typing import Any

from django.core.management.commands import flush

from certdash.accounts import append_only


class Command(flush.Command):
    def handle(self, **options: Any) -> None:
        append_only.unprotect(options["database"])
        try:
            super().handle(**options)
        finally:
            append_only.protect(options["database"])
