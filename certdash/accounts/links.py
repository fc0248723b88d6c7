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

Purpose = OneTimeLink.Purpose

ROUTES_AND_LIFETIMES = {
    Purpose.FIRST_ADMIN: ("first_admin", dt.timedelta(days=1)),
    Purpose.SIGN_IN: ("sign_in_link", dt.timedelta(days=1)),
    Purpose.PASSWORD: ("choose_password", dt.timedelta(days=3)),
}


def digest_of(secret: str) -> str:
    """Secrets are 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue(purpose: Purpose, user: User | None = None) -> str:
    """A new link's address. It replaces the person's earlier link for the same purpose."""
    route, lifetime = ROUTES_AND_LIFETIMES[purpose]
    now, secret = timezone.now(), secrets.token_urlsafe(32)
    replaced = Q(user=user, purpose=purpose) if user else Q()
    OneTimeLink.objects.filter(Q(expires_at__lte=now) | replaced).delete()
    OneTimeLink.objects.create(
        digest=digest_of(secret), purpose=purpose, user=user, expires_at=now + lifetime
    )
    return settings.CERTDASH_URL + reverse(route, args=[secret])


def find(purpose: Purpose, secret: str) -> OneTimeLink | None:
    live = OneTimeLink.objects.filter(purpose=purpose, expires_at__gt=timezone.now())
    return live.filter(digest=digest_of(secret)).exclude(user__is_active=False).first()


def use(link: OneTimeLink) -> bool:
    """Deletes the link. Returns False if another request used it first."""
    deleted, _ = OneTimeLink.objects.filter(purpose=link.purpose, user=link.user).delete()
    return deleted > 0
