"""Gunicorn's settings."""

import gc
import os

from certdash.runtime.logs import logging_config
from certdash.runtime.processes.memory import USUAL_THRESHOLDS, release_when_idle

workers = int(os.environ.get("WEB_CONCURRENCY") or 2)
threads = 8
preload_app = True
graceful_timeout = 2
control_socket_disable = True
logconfig_dict = logging_config()


def post_worker_init(worker: object) -> None:
    gc.set_threshold(*USUAL_THRESHOLDS)  # a fork of `serve` has those that suit a scan
    release_when_idle()
