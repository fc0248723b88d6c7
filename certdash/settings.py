"""Django settings, all taken from the environment. docs/settings.md describes each."""

from pathlib import Path
from urllib.parse import quote, urlsplit

import django_stubs_ext
import environ
from csp.constants import NONE, SELF

from certdash.accounts.settings import *  # noqa: F403
from certdash.accounts.settings import ACCOUNTS_APPS, ACCOUNTS_MIDDLEWARE
from certdash.alerts.settings import *  # noqa: F403
from certdash.environment import (
    address,
    days_or_off,
    is_on,
    parsing_address,
    public_address,
    whole_number,
)
from certdash.errors import CertdashError
from certdash.home import data_folder, database_file, generated_key, stored_key
from certdash.runtime.db.pool import use_pool
from certdash.runtime.logs import logging_config
from certdash.runtime.processes.valkey import socket_path

django_stubs_ext.monkeypatch()
env = environ.Env()

PACKAGE = Path(__file__).resolve().parent
# A wheel carries templates/ and static/ inside the package; a checkout has them beside it.
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent

CERTDASH_HOME = data_folder()
CERTDASH_URL = public_address("CERTDASH_URL", "http://127.0.0.1:8000")
CERTDASH_SCAN_SECONDS = whole_number("CERTDASH_SCAN_SECONDS", 300)
CERTDASH_PROBES = is_on("CERTDASH_PROBES")
CERTDASH_RETENTION_DAYS = days_or_off("CERTDASH_RETENTION_DAYS", least=7)
CERTDASH_UNDO_DAYS = whole_number("CERTDASH_UNDO_DAYS", 7, least=0)
CERTDASH_API_RATE_LIMIT = whole_number("CERTDASH_API_RATE_LIMIT", 3000)
CERTDASH_PUBLISHED_KEYS = env.list("CERTDASH_PUBLISHED_KEYS", default=[])
# Shown at the top of every page; the demo says here that its pods are simulated.
CERTDASH_BANNER = env.str("CERTDASH_BANNER", "")

SECRET_KEY = env.str("CERTDASH_SECRET_KEY", "") or generated_key("secret.key")
# The first key encrypts; the others still decrypt, until `certdash rekey` has run. With none,
# runtime/encryption.py generates one, since only the database knows whether that is safe.
encryption_keys = env.str("CERTDASH_ENCRYPTION_KEYS", "") or stored_key("encryption.key")
CERTDASH_ENCRYPTION_KEYS = encryption_keys.replace(",", " ").split()
if encryption_keys and not CERTDASH_ENCRYPTION_KEYS:
    raise CertdashError("CERTDASH_ENCRYPTION_KEYS holds no key; give one, or unset it.")

public = urlsplit(CERTDASH_URL)
DEBUG = False
ALLOWED_HOSTS = [public.netloc.removesuffix(f":{public.port}"), "localhost", "127.0.0.1", "[::1]"]
CSRF_TRUSTED_ORIGINS = [CERTDASH_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = public.scheme == "https"
if SECURE_SSL_REDIRECT:
    SECURE_SSL_HOST = public.netloc
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_REDIRECT_EXEMPT = [r"^metrics$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [NONE],
        "script-src": [SELF],
        "style-src": [SELF],
        "img-src": [SELF],
        "connect-src": [SELF],
        "base-uri": [NONE],
        "frame-ancestors": [NONE],
    }
}

INSTALLED_APPS = [
    "certdash.runtime",
    "certdash.accounts",
    "certdash.inventory",
    "certdash.alerts",
    "certdash.rotation",
    "certdash.configuration",
    "certdash.retention",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_filters",
    "django_htmx",
    "django_rq",
    "template_partials",
    *ACCOUNTS_APPS,
]

MIDDLEWARE = [
    "certdash.runtime.processes.health.health_middleware",
    "certdash.accounts.proxy.proxy_middleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "certdash.inventory.views.timezones.timezone_middleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    *ACCOUNTS_MIDDLEWARE,
]

ROOT_URLCONF = "certdash.urls"
WSGI_APPLICATION = "certdash.wsgi.application"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
# There are few enough files to serve them in place, with no collectstatic step.
WHITENOISE_USE_FINDERS = True

# Uploads hold private keys, so none is ever spooled to disk.
FILE_UPLOAD_HANDLERS = ["django.core.files.uploadhandler.MemoryFileUploadHandler"]
DATA_UPLOAD_MAX_MEMORY_SIZE = FILE_UPLOAD_MAX_MEMORY_SIZE = 8 * 1024 * 1024

if database_url := address("DATABASE_URL", "postgres://", "postgresql://", "sqlite://"):
    with parsing_address("DATABASE_URL"):
        database = env.db_url_config(database_url)
else:
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(database_file())}
if "sqlite" in database["ENGINE"]:
    pragmas = ("journal_mode=WAL", "secure_delete=ON", "mmap_size=268435456")
    # Several processes write: each takes the lock up front and waits for the others.
    options = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 60,
        "init_command": "; ".join(f"PRAGMA {pragma}" for pragma in pragmas),
    }
else:
    # Else a query waits two hours for a server that vanishes, or 15 minutes for one that has.
    options = {"keepalives_idle": 30, "keepalives_interval": 5, "tcp_user_timeout": 60_000}
    options["connect_timeout"] = 10
database["OPTIONS"] = options | database.get("OPTIONS", {})
DATABASES = {"default": {"CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True, **database}}
if "postgresql" in database["ENGINE"]:
    use_pool(DATABASES["default"])
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDIS_URL = address("REDIS_URL", "redis://", "rediss://", "unix://")
with parsing_address("REDIS_URL"):
    _ = urlsplit(REDIS_URL).port
RQ = {
    "SERIALIZER": "rq.serializers.JSONSerializer",
    "WORKER_CLASS": "certdash.runtime.jobs.worker.Worker",
}
RQ_SHOW_ADMIN_LINK = False
queue = {"URL": REDIS_URL or f"unix://{quote(str(socket_path(CERTDASH_HOME)))}", **RQ}
RQ_QUEUES = dict.fromkeys(("scans", "alerts", "rotations", "probes", "probe-rounds"), queue)

USE_I18N = False
TIME_ZONE = "UTC"
LOGGING = logging_config()
