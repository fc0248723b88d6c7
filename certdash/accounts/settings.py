"""Sign-in settings, which certdash.settings takes in."""

ACCOUNTS_APPS: list[str] = []
ACCOUNTS_MIDDLEWARE: list[str] = []
