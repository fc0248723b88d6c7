import json

import pytest
from django.utils import timezone

from certdash.inventory import jobs as inventory_jobs
from certdash.inventory.models import Location
from certdash.inventory.registry import register
from certdash.kube.targets import Target
from certdash.rotation.models import Rotation
from certdash.rotation.runner import loop
from tests.fixtures.rotations import in_background
from tests.sources.cert_manager_site import Issuers, define_kinds


@pytest.fixture
def issuers_file(tmp_path, monkeypatch):
    """issuers_file(name={...settings}) writes the file, and returns its path."""

    def write(**issuers):
        path = tmp_path / "issuers.toml"
        lines = []
        for name, settings in issuers.items():
            lines += [f"[{name}]", *(f"{k} = {json.dumps(v)}" for k, v in settings.items())]
        path.write_text("\n".join(lines))
        monkeypatch.setenv("CERTDASH_ISSUERS_FILE", str(path))
        return path

    return write


@pytest.fixture
def file_of(tmp_path):
    def write(content, name="credential"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


class Installation:
    """The test database, with the shared lab as its one cluster."""

    def __init__(self, lab):
        self.cluster = register(Target(str(lab.kubeconfig)))

    def scan(self):
        inventory_jobs.request_scan(self.cluster)
        inventory_jobs.scan(self.cluster.pk)

    def location(self, site, name="tls", key="tls.crt"):
        return Location.objects.get(namespace=site.namespace, name=name, key=key)

    def work(self):
        """What the scheduler and a worker would do next."""
        for rotation in Rotation.objects.due(timezone.now()):
            loop.run(rotation.pk)


@pytest.fixture
def installation(transactional_db, lab):
    return Installation(lab)


@pytest.fixture
def issuers(site, lab):
    """cert-manager at work, with `Issuer/same`, which signs with the site's own CA."""
    define_kinds(lab)
    controller = Issuers(site)
    controller.add("same", site.ca)
    with in_background(controller.reconcile):
        yield controller
