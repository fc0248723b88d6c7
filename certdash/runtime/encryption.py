"""Encryption at rest, for cluster credentials, channel addresses and a rotation's keys."""

import base64
import hashlib
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.apps import apps
from django.conf import settings
from django.db import models, transaction

from certdash.errors import CertdashError


def cipher() -> MultiFernet:
    digests = (hashlib.sha256(key.encode()).digest() for key in settings.CERTDASH_ENCRYPTION_KEYS)
    return MultiFernet([Fernet(base64.urlsafe_b64encode(digest)) for digest in digests])


def seal(plain: bytes) -> str:
    return cipher().encrypt(plain).decode()


def unseal(sealed: str) -> bytes:
    try:
        return cipher().decrypt(sealed)
    except InvalidToken:
        raise CertdashError(
            "A stored value was encrypted under a key that this installation does not have; "
            "add that key to CERTDASH_ENCRYPTION_KEYS."
        ) from None


class SealedField(models.TextField[str, str]):
    """Holds the output of `seal`, or "". Loading a row never decrypts; `rekey` finds the column."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{"blank": True, "default": "", "editable": False, **options})


@transaction.atomic
def rekey() -> int:
    """Encrypt every sealed value under the first key, and return how many there were."""
    count = 0
    for model in apps.get_models():
        columns = [field.name for field in model._meta.fields if isinstance(field, SealedField)]
        for column in columns:
            rows = model._default_manager.select_for_update().exclude(**{column: ""})
            for pk, sealed in rows.values_list("pk", column):
                count += rows.filter(pk=pk).update(**{column: seal(unseal(sealed))})
    return count
