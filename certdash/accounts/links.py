"""Links that work once: to create the first admin, to sign in, and to choose a password."""

import datetime as dt
import hashlib
import secrets

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from certdash.accounts.models import Link

LIFETIMES = {
    Link.Purpose.FIRST_ADMIN: dt.timedelta(days=1),
    Link.Purpose.SIGN_IN: dt.timedelta(days=1),
    Link.Purpose.PASSWORD: dt.timedelta(days=3),
}
ROUTES = {
    Link.Purpose.FIRST_ADMIN: "first_admin",
    Link.Purpose.SIGN_IN: "sign_in_link",
    Link.Purpose.PASSWORD: "choose_password",
}


def digest_of(secret: str) -> str:
    """Secrets are 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue(purpose: Link.Purpose, user: User | None = None) -> str:
    """A new link's address. It replaces the person's earlier link for the same purpose."""
    now, secret = timezone.now(), secrets.token_urlsafe(32)
    replaced = Q(user=user, purpose=purpose) if user else Q()
    Link.objects.filter(Q(expires_at__lte=now) | replaced).delete()
    Link.objects.create(
        digest=digest_of(secret), purpose=purpose, user=user, expires_at=now + LIFETIMES[purpose]
    )
    return settings.CERTDASH_URL + reverse(ROUTES[purpose], args=[secret])


def find(purpose: Link.Purpose, secret: str) -> Link | None:
    live = Link.objects.filter(purpose=purpose, expires_at__gt=timezone.now())
    return live.filter(digest=digest_of(secret)).exclude(user__is_active=False).first()


def spend(link: Link) -> bool:
    """False if another request got there first."""
    deleted, _ = Link.objects.filter(purpose=link.purpose, user=link.user).delete()
    return deleted > 0
