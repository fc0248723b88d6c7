"""Writes the audit log. The code that acts records it, so a worker's writes are included."""

import getpass
import json
import os
from collections.abc import Mapping
from typing import Any

from certdash.accounts.models import AuditEntry
from certdash.text import storable


def record(actor: str, action: str, **fields: Any) -> None:
    draft(actor, action, **fields).save()


def draft(
    actor: str, action: str, cluster: str = "", namespace: str = "", target: str = "", **detail: Any
) -> AuditEntry:
    """An unsaved entry. `action` is "noun.verb", such as "token.created". An entry can never be
    removed, so `detail` must hold no secret."""
    text = {"actor": actor, "action": action, "cluster": cluster, "namespace": namespace}
    plain = json.loads(json.dumps(detail, default=str))
    return AuditEntry(**storable_json({**text, "target": target, "detail": plain}))


def shell_actor() -> str:
    """Whoever runs a command. No account's name can hold a colon, so none is mistaken for it."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return f"cli:{os.getuid()}"


def storable_json(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, Mapping):
        return {storable_json(key): storable_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [storable_json(item) for item in value]
    return value
