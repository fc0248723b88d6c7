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
