"""The real settings, cut off from this machine's clusters, clouds and data."""

import atexit
import os
import shutil
import tempfile

from certdash.home import generated_key
from certdash.lab.processes import free_port

AMBIENT = ("KUBE", "AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "VAULT_", "MSI_", "IDENTITY_", "HELM_")
KEPT = ("CERTDASH_TEST_", "CERTDASH_CACHE", "CERTDASH_CONDA_CHANNEL")
for name in list(os.environ):
    own = name.startswith("CERTDASH_") and not name.startswith(KEPT)
    if own or name.startswith(AMBIENT) or name in ("DATABASE_URL", "REDIS_URL"):
        del os.environ[name]

home = tempfile.mkdtemp(prefix="certdash-")
atexit.register(shutil.rmtree, home, ignore_errors=True)
os.environ["CERTDASH_HOME"] = home
generated_key("encryption.key")
os.environ["KUBECONFIG"] = f"{home}/no-kubeconfig"
# Playwright keeps an event loop in the test's thread, which Django mistakes for async code.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"

engine = os.environ.get("CERTDASH_TEST_DATABASE") or "sqlite"
assert engine in ("sqlite", "postgresql"), "CERTDASH_TEST_DATABASE is sqlite or postgresql"
if engine == "postgresql":
    # tests/fixtures/postgresql.py starts the server when a test first needs it.
    os.environ["DATABASE_URL"] = f"postgresql://certdash@127.0.0.1:{free_port()}/postgres"

from certdash.settings import *  # noqa: E402, F403
from certdash.settings import DATABASES  # noqa: E402

# Commands that tests start keep their own database.
os.environ.pop("DATABASE_URL", None)
if engine == "sqlite":
    # A file, so that threads and live servers share it as they do in production.
    DATABASES["default"]["TEST"] = {"NAME": f"{home}/test.sqlite3"}
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
