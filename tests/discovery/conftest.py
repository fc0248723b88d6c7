from contextlib import closing

import pytest

from certdash.kube.client import connect
from certdash.kube.reading import read_cluster
from certdash.kube.targets import Target


@pytest.fixture
def scan(lab):
    def read(*namespaces, kubeconfig=None):
        with closing(connect(Target(str(kubeconfig or lab.kubeconfig)))) as client:
            return read_cluster(client, namespaces)

    return read
