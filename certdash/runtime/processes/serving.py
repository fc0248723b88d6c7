"""Runs the web server, the worker, the scheduler and the watches under one process."""

import fcntl
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

from cryptography.hazmat.backends import default_backend
from django.apps import apps
from django.conf import settings
from django.template.loader import get_template
from django.urls import reverse

from certdash.errors import CertdashError
from certdash.runtime.db.connection import close_connections
from certdash.runtime.processes import valkey
from certdash.runtime.processes.forking import PythonChild, can_fork
from certdash.runtime.processes.health import queue_fault
from certdash.runtime.processes.programs import find_program
from certdash.runtime.processes.supervisor import Child, stop_all
from certdash.runtime.processes.web import gunicorn_arguments

# Each further process costs 20 to 40 MB.
ROLES = (["worker", "--with-scheduler"], ["watch"])
ONE_WEB_PROCESS = ["--workers=1", "--threads=16"]
QUEUE_START_SECONDS = 30
# Loaded before forking, so that there is one copy in memory.
SHARED_MODULES = (
    "certdash.wsgi",
    "certdash.alerts.jobs",
    "certdash.inventory.probing",
    "certdash.inventory.watching",
    "certdash.retention.jobs",
    "certdash.rotation.jobs",
    "certdash.runtime.jobs.worker",
    "gunicorn.app.wsgiapp",
    "gunicorn.workers.gthread",
)


def preload() -> None:
    """Also what Django builds on first use: a fork that did so would copy each page it touched."""
    for module in SHARED_MODULES:
        import_module(module)
    default_backend()
    for model in apps.get_models():
        model._meta.get_fields()
    reverse("metrics")  # compiles every route
    get_template("base.html")  # imports every tag library


@contextmanager
def private_valkey(stop: threading.Event) -> Iterator[Child]:
    home = settings.CERTDASH_HOME
    with (home / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CertdashError(
                f"Another certdash is already serving from {home}; stop it, or set CERTDASH_HOME."
            ) from None
        arguments = valkey.server_arguments(valkey.socket_path(home))
        server = Child("queue", [find_program("valkey-server"), *arguments], cwd=home)
        try:
            for _ in range(QUEUE_START_SECONDS * 20):
                if not queue_fault() or server.process.poll() is not None or stop.wait(0.05):
                    break
            if queue_fault() and not stop.is_set():
                raise CertdashError(f"{server.command[0]} did not start; set REDIS_URL instead.")
            yield server
        finally:
            stop_all([server])


@contextmanager
def running(listener: socket.socket, stop: threading.Event) -> Iterator[list[Child]]:
    with ExitStack() as stack:
        queue = [] if settings.REDIS_URL else [stack.enter_context(private_valkey(stop))]
        if not queue and (fault := queue_fault()):
            raise CertdashError(f"Check REDIS_URL: {fault}.")
        children: list[Child] = []
        stack.callback(stop_all, children)
        close_connections()
        if can_fork():
            preload()
        size = [] if os.environ.get("WEB_CONCURRENCY") else ONE_WEB_PROCESS
        arguments = [*size, *gunicorn_arguments(listener)]
        children.append(PythonChild("web server", "gunicorn", arguments, listener.fileno()))
        for role in ROLES:
            children.append(PythonChild(role[0], "certdash", [*role, "--no-migrate"]))
        yield queue + children
