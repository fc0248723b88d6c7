"""Gunicorn's settings."""

import os

from certdash.runtime.logs import logging_config

workers = int(os.environ.get("WEB_CONCURRENCY") or 2)
threads = 8
preload_app = True
graceful_timeout = 2
control_socket_disable = True
logconfig_dict = logging_config()
