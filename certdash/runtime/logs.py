"""Log lines, as text or JSON, that cannot quote a Secret."""

import datetime as dt
import json
import logging
import os
import time
import traceback
from typing import Any

from certdash.errors import CertdashError
from certdash.runtime.disk import full_disk


def safe_traceback(error: BaseException | None) -> str:
    """Frames and types only: a library's message may repeat the value that it failed on."""
    lines: list[str] = []
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        message = f": {error}" if isinstance(error, CertdashError) else ""
        name = f"{type(error).__module__}.{type(error).__qualname__}"
        lines += [*traceback.format_tb(error.__traceback__), f"{name}{message}\n"]
        error = error.__cause__ or error.__context__
    return "".join(lines).rstrip()


class TextFormatter(logging.Formatter):
    def formatException(self, exc_info: Any) -> str:
        return safe_traceback(exc_info[1])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": dt.datetime.fromtimestamp(record.created, dt.UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = safe_traceback(record.exc_info[1])
        return json.dumps(line)


class FullDiskFilter(logging.Filter):
    """Everything fails on a full disk, so it is named once a minute, with no traceback."""

    quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not (record.exc_info and (full := full_disk(record.exc_info[1]))):
            return True
        if time.monotonic() < self.quiet_until:
            return False
        self.quiet_until = time.monotonic() + 60
        record.msg, record.args, record.exc_info, record.exc_text = full, (), None, None
        return True


def logs_as_json() -> bool:
    return os.environ.get("CERTDASH_LOG_FORMAT") == "json"


def logging_config() -> dict[str, Any]:
    text = {"()": TextFormatter, "fmt": "%(asctime)s %(levelname)s %(name)s: %(message)s"}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"()": JsonFormatter} if logs_as_json() else text},
        "filters": {"disk": {"()": FullDiskFilter}},
        "handlers": {
            "stderr": {"class": "logging.StreamHandler", "formatter": "line", "filters": ["disk"]}
        },
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            "certdash": {"level": "INFO"},
            "django": {"handlers": [], "level": "ERROR"},
            # It warns at every attempt to connect. The query that fails is logged, throttled.
            "psycopg.pool": {"level": "ERROR"},
            "gunicorn.error": {"handlers": [], "level": "WARNING", "propagate": True},
            "gunicorn.access": {"handlers": [], "level": "WARNING", "propagate": False},
        },
    }
