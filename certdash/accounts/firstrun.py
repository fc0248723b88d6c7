"""How the first person gets in, with no default password."""

from django.contrib.auth.models import User
from django.db import transaction

from certdash.accounts import links, people
from certdash.accounts.access import Right, Role
from certdash.accounts.models import Link


def is_unclaimed() -> bool:
    return not User.objects.exists()


def first_admin_link() -> str | None:
    """A link that creates the first admin, or None once anybody has an account."""
    return links.issue(Link.Purpose.FIRST_ADMIN) if is_unclaimed() else None


@transaction.atomic
def sign_in_link(username: str) -> str:
    """A link that signs this person in. A new name becomes an admin with no password."""
    user = User.objects.filter(username=username).first()
    user = user or people.add("certdash", username, Right(Role.ADMIN))
    return links.issue(Link.Purpose.SIGN_IN, user)
