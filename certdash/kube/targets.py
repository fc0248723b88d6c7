"""Where the credentials for one cluster come from."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Target:
    """With no field set: kubectl's default kubeconfig, and its current context."""

    kubeconfig: str | None = None
    context: str | None = None
    in_cluster: bool = False
    # A kubeconfig that came through the browser, in place of a file.
    document: dict[str, Any] | None = field(default=None, repr=False)
    # Errors name none of this machine's files, other contexts or plugins.
    redact_errors: bool = False
