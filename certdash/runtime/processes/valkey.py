"""The private Valkey that `serve` starts when REDIS_URL is not set."""

import hashlib
import os
import tempfile
from pathlib import Path

from certdash.errors import CertdashError

LONGEST_SOCKET_PATH = 100


def socket_path(home: Path) -> Path:
    path = home / "valkey.sock"
    if len(bytes(path)) <= LONGEST_SOCKET_PATH:
        return path
    folder = Path(tempfile.gettempdir(), f"certdash-{hashlib.sha256(bytes(home)).hexdigest()[:16]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise CertdashError(f"{folder} belongs to another user; choose a shorter CERTDASH_HOME.")
    return folder / "valkey.sock"


def server_arguments(socket: Path) -> list[str]:
    """No TCP port and nothing on disk: SQL can refill the queue."""
    flags = ["--port", "0", "--unixsocketperm", "600", "--save", "", "--logfile", os.devnull]
    return [*flags, "--unixsocket", str(socket)]
