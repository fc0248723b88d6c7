"""Threads for jobs, watches and leases. A process has hundreds, and only 8 database connections.

So such a thread gives its connection back whenever it is about to use the network or run a
program. Python announces those as audit events, whichever library is at work, so no caller has to
remember. Before a sleep, or a wait for a lock or another thread, call `release_connection`.

Never wait inside a transaction, or in a loop over `QuerySet.iterator()`: both need the connection.
"""

import sys
import threading
from collections.abc import Callable
from functools import cache

from django.db import connection

from certdash.runtime.db.connection import release_connection

EVENTS_BEFORE_A_WAIT = {
    "certdash.kube.request",
    "socket.getaddrinfo",
    "socket.connect",
    "http.client.send",
    "smtplib.send",
    "subprocess.Popen",
}


class JobThread(threading.Thread):
    def __init__(self, target: Callable[..., object], *args: object) -> None:
        super().__init__(target=target, args=args, daemon=True)
        listen_for_waits()

    def run(self) -> None:
        try:
            super().run()
        finally:
            connection.close()  # the pool never gets back the connection of a thread that ended


@cache
def listen_for_waits() -> None:
    def on_event(event: str, _: object) -> None:
        if event in EVENTS_BEFORE_A_WAIT and isinstance(threading.current_thread(), JobThread):
            release_connection()

    sys.addaudithook(on_event)
