"""One client for each cluster of a rotation, and never one for another cluster of the same name."""

from collections.abc import Mapping

from certdash.inventory.models import Cluster
from certdash.kube.client import Client, connect
from certdash.kube.errors import KubeconfigError
from certdash.kube.targets import Target
from certdash.rotation.errors import Refused


class Connections:
    """With `targets`, as on the command line, it uses those credentials and no stored ones."""

    def __init__(self, targets: Mapping[str, Target] | None = None) -> None:
        self.targets = targets
        self.clients: dict[str, Client] = {}

    def client(self, cluster: str, server: str = "") -> Client:
        if cluster not in self.clients:
            self.clients[cluster] = connect(self.target(cluster))
            self.clients[cluster].name = cluster
        client = self.clients[cluster]
        if server not in ("", client.server):
            raise KubeconfigError(
                f"The plan was made for {server}, but cluster {cluster} is now at {client.server}."
            )
        return client

    def target(self, cluster: str) -> Target:
        if self.targets is None:
            if (row := Cluster.objects.filter(name=cluster).first()) is None:
                raise KubeconfigError(f"Cluster {cluster} has been removed or renamed.")
            return row.target()
        if cluster not in self.targets:
            message = f"The plan involves cluster {cluster} too; add a --context for it."
            raise Refused.because("other-cluster", message)
        return self.targets[cluster]

    def namespaces(self, cluster: str) -> list[str]:
        """The part of the cluster that certdash is told to keep to; empty for all of it."""
        return Cluster.objects.get(name=cluster).namespaces if self.targets is None else []

    def close(self) -> None:
        for client in self.clients.values():
            client.close()
