"""Links that work once: to create the first admin, to sign in, and to choose a password."""

import datetime as dt
import hashlib
import secrets

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from certdash.accounts.models import OneTimeLink

LIFETIMES = {
    OneTimeLink.Purpose.FIRST_ADMIN: dt.timedelta(days=1),
    OneTimeLink.Purpose.SIGN_IN: dt.timedelta(days=1),
    OneTimeLink.Purpose.PASSWORD: dt.timedelta(days=3),
}
ROUTES = {
    OneTimeLink.Purpose.FIRST_ADMIN: "first_admin",
    OneTimeLink.Purpose.SIGN_IN: "sign_in_link",
    OneTimeLink.Purpose.PASSWORD: "choose_password",
}


def digest_of(secret: str) -> str:
    """Secrets are 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue(purpose: OneTimeLink.Purpose, user: User | None = None) -> str:
    """A new link's address. It replaces the person's earlier link for the same purpose."""
    now, secret = timezone.now(), secrets.token_urlsafe(32)
    replaced = Q(user=user, purpose=purpose) if user else Q()
    OneTimeLink.objects.filter(Q(expires_at__lte=now) | replaced).delete()
    OneTimeLink.objects.create(
        digest=digest_of(secret), purpose=purpose, user=user, expires_at=now + LIFETIMES[purpose]
    )
    return settings.CERTDASH_URL + reverse(ROUTES[purpose], args=[secret])


def find(purpose: OneTimeLink.Purpose, secret: str) -> OneTimeLink | None:
    live = OneTimeLink.objects.filter(purpose=purpose, expires_at__gt=timezone.now())
    return live.filter(digest=digest_of(secret)).exclude(user__is_active=False).first()


def use(link: OneTimeLink) -> bool:
    """Deletes the link. Returns False if another request used it first."""
    deleted, _ = OneTimeLink.objects.filter(purpose=link.purpose, user=link.user).delete()
    return deleted > 0
