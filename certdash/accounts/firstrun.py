"""How the first admin signs in, since there is no default password."""

from django.contrib.auth.models import User
from django.db import transaction

from certdash.accounts import links, people
from certdash.accounts.access import Right, Role
from certdash.accounts.models import OneTimeLink


def has_no_accounts() -> bool:
    return not User.objects.exists()


def first_admin_link() -> str | None:
    """A link that creates the first admin, or None once anybody has an account."""
    return links.issue(OneTimeLink.Purpose.FIRST_ADMIN) if has_no_accounts() else None


@transaction.atomic
def sign_in_link(username: str) -> str:
    """A link that signs this person in. A new name becomes an admin with no password."""
    user = User.objects.filter(username=username).first()
    user = user or people.add("certdash", username, Right(Role.ADMIN))
    return links.issue(OneTimeLink.Purpose.SIGN_IN, user)
