"""Renewal by a Secret's controller. A new one is a RequestRenewal and a line in RENEWALS."""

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
from certdash.rotation.plan import ClusterObject
from certdash.rotation.sources import origins

RENEWALS: dict[str, type[RequestRenewal]] = {
    "cert-manager": RenewWithCertManager,
    "external-secrets": RenewWithExternalSecrets,
}


def renewal_step(client: Client, location: Location) -> Action:
    """The step that asks the Secret's controller. Refused if asking would have no effect."""
    owner = location.owner
    if not (owner and owner.source and can_renew(owner)):
        advice = " ".join(
            [owners.explain(owner, location.ref.kind), *map(str, origins.instructions(location))]
        )
        raise Refused.because(
            "cannot-renew",
            f"Neither cert-manager nor External Secrets can renew {location.ref}. {advice}",
        )
    kind = RENEWALS[owner.manager]
    # External Secrets served only v1beta1 at first, and later only v1.
    version = client.get(api_path(kind.group))["preferredVersion"]["version"]
    step = kind(obj=ClusterObject(client.name, owner.source), version=version)
    with suppress(Forbidden):  # the plan names each permission that is missing
        step.check(client.get(step.path))
    return step


def can_renew(owner: Owner | None) -> bool:
    return bool(owner and owner.source and owner.manager in RENEWALS)
