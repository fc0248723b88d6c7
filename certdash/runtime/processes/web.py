"""The listening socket, and the gunicorn that serves it."""

import errno
import os
import socket
from urllib.parse import urlsplit

from certdash.errors import CertdashError, UsageError

DEFAULT_BIND = "127.0.0.1:8000"


def listen(bind: str) -> socket.socket:
    """Bound before anything else starts, so that a busy port is one clear error."""
    try:
        address = urlsplit(f"//{bind}")
        host, port = address.hostname or "127.0.0.1", address.port
    except ValueError:
        port = None
    if port is None:
        raise UsageError(f"--bind {bind!r} is not HOST:PORT, such as {DEFAULT_BIND}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=512)
    except OSError as error:
        number = error.errno or 0
        if number == errno.EADDRINUSE:
            cause = f"port {port} is already in use"
        else:
            cause = os.strerror(number).lower() if number > 0 else "no such host"
        raise CertdashError(
            f"Cannot listen on {bind}: {cause}; choose another address with --bind."
        ) from None


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def gunicorn_arguments(listener: socket.socket) -> list[str]:
    config = "python:certdash.runtime.processes.gunicorn"
    return ["--config", config, f"--bind=fd://{listener.fileno()}", "certdash.wsgi"]
