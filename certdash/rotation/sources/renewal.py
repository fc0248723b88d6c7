"""Has a Secret's owner renew it. A new owner is a subclass of Ask and a line in ASKS."""

from contextlib import suppress

from certdash.discovery import owners
from certdash.discovery.resources import api_path
from certdash.discovery.snapshot import Location, Owner
from certdash.kube.client import Client
from certdash.kube.errors import Forbidden
from certdash.rotation.actions.base import Action
from certdash.rotation.actions.renewals import (
    RenewWithCertManager,
    RenewWithExternalSecrets,
    RequestRenewal,
)
from certdash.rotation.errors import Refused
from certdash.rotation.goals import OwnerSource
from certdash.rotation.plan import ClusterObject
from certdash.rotation.sources import origins

RENEWALS: dict[str, type[RequestRenewal]] = {
    "cert-manager": RenewWithCertManager,
    "external-secrets": RenewWithExternalSecrets,
}


class Renewal(OwnerSource):
    def ask(self, client: Client, location: Location) -> Action:
        owner = location.owner
        if not (owner and owner.source and can_renew(owner)):
            advice = " ".join([owners.explain(owner), *map(str, origins.instructions(location))])
            raise Refused.because(
                "cannot-renew", f"Nothing can be asked to renew {location.ref}. {advice}"
            )
        shape = RENEWALS[owner.manager]
        # External Secrets served only v1beta1 at first, and later only v1.
        version = client.get(api_path(shape.group))["preferredVersion"]["version"]
        ask = shape(obj=ClusterObject(client.name, owner.source), version=version)
        with suppress(Forbidden):  # the plan names each permission that is missing
            ask.check(client.get(ask.path))
        return ask


def can_renew(owner: Owner | None) -> bool:
    return bool(owner and owner.source and owner.manager in RENEWALS)
