"""The steps that have cert-manager renew a CA, and then each certificate under it."""

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING

from certdash.discovery.cert_manager import condition, reason_of
from certdash.pki import chains
from certdash.rotation.actions import objects
from certdash.rotation.actions.base import Run
from certdash.rotation.actions.ca_bundles import AwaitCopies, stored_certificates
from certdash.rotation.actions.effects import Copied, DataKey, Effect, Issued
from certdash.rotation.actions.objects import Json, Permission, timestamp
from certdash.rotation.actions.renewals import RenewWithCertManager, revision_of
from certdash.rotation.actions.waits import check_renewed_key
from certdash.rotation.errors import StepFailed
from certdash.rotation.plan import ClusterObject

if TYPE_CHECKING:
    from certdash.kube.client import Client

# An issuance that began before the CA changed, or read it from a cache, still uses the old one.
MOST_REQUESTS = 3


def issuance(secret: ClusterObject, issuer: ClusterObject | None) -> list[Effect]:
    """What cert-manager writes to a Secret, given the Secret of the CA that signs."""
    stored_at = DataKey(secret, "tls.crt")
    signer = DataKey(issuer, "tls.crt") if issuer else None
    root = DataKey(issuer, "ca.crt") if issuer else stored_at
    return [Issued(stored_at, signer), Copied(DataKey(secret, "ca.crt"), (root,))]


class RenewAndWait(RenewWithCertManager, frozen=True):
    """Asks until the Secret holds what is wanted, and fails with cert-manager's own reason."""

    secret: ClusterObject
    issuer: ClusterObject | None  # the Secret of the CA that signs it

    @property
    def stored_at(self) -> DataKey:
        return DataKey(self.secret, "tls.crt")

    def needs(self) -> Iterable[Permission]:
        return *super().needs(), *objects.permissions(self.secret.ref, "get")

    def effects(self) -> Iterable[Effect]:
        return issuance(self.secret, self.issuer)

    def is_renewed(self, client: "Client") -> bool:
        raise NotImplementedError

    def check_before_request(self, run: Run) -> None:
        """Raise StepFailed if the renewal is no longer safe."""

    def perform(self, run: Run) -> bool:
        # cert-manager writes the Secret before the status, so they are read the other way round.
        resource = run.client.find(self.path)
        if self.is_renewed(run.client):
            if run.compromised_keys():
                stored = stored_certificates(run.client, self.stored_at)
                check_renewed_key(run, self.secret, stored or ())
            run.report("The Secret holds the new certificate.")
            return True
        if resource is None:
            raise StepFailed(f"{self.obj} no longer exists, so nothing renews {self.secret}.")
        issuing, requests = condition(resource.get("status"), "Issuing"), run.status.get("requests")
        if issuing.get("status") == "True":
            run.report(f"cert-manager is issuing it ({reason_of(issuing)}).")
        elif requests and (issuing or requests >= MOST_REQUESTS):
            run.update_status(requests=0)  # a confirmation asks again
            reason = reason_of(issuing) or "what it issues is not what the plan expects"
            raise StepFailed(f"cert-manager did not renew {self.obj}: {reason}.")
        else:
            self.request(run, resource)
        return False

    def request(self, run: Run, resource: Json) -> None:
        self.check_before_request(run)
        self.send(run.client, resource, timestamp(run.now()))
        run.update_status(requests=run.status.get("requests", 0) + 1)
        run.audit("renewal.requested")


class RenewCa(RenewAndWait, frozen=True):
    kind = "renew-ca"

    old: str  # its fingerprint
    # After this, cert-manager might renew a leaf before every pod trusts the new CA.
    start_by: dt.datetime | None

    def describe(self) -> str:
        return f"Renew {self.obj} with cert-manager, which gives the CA a new key"

    def is_renewed(self, client: "Client") -> bool:
        stored = stored_certificates(client, self.stored_at)
        return bool(stored and stored[0].sha256 != self.old)

    def check_before_request(self, run: Run) -> None:
        if self.start_by and run.now() > self.start_by:
            raise StepFailed(
                f"A certificate under {self.obj} may now be due for renewal, and would get the new "
                "CA before anything trusts it. The CA is unchanged. Abandon this and plan again."
            )


class RenewUnderCa(RenewAndWait, frozen=True):
    kind = "renew-under-ca"

    ca: ClusterObject  # the Secret of the CA that was renewed
    ca_certificate: ClusterObject
    ca_revision: int  # that of the CA which the pods were given

    def describe(self) -> str:
        return f"Renew {self.obj} with cert-manager, under the new CA"

    def is_renewed(self, client: "Client") -> bool:
        self.check_ca(client)
        ca = stored_certificates(client, DataKey(self.ca, "tls.crt")) or ()
        return chains.is_trusted(stored_certificates(client, self.stored_at) or (), ca[:1], None)

    def check_ca(self, client: "Client") -> None:
        request = RenewWithCertManager(self.version, obj=self.ca_certificate)
        if revision_of(client.find(request.path) or {}) > self.ca_revision:
            raise StepFailed(
                f"{self.ca_certificate} has been renewed again, and running pods do not trust that "
                "CA. Abandon this rotation and renew the CA once more with certdash."
            )


class AwaitMirrors(AwaitCopies, frozen=True, kw_only=True):
    """Waits for the copies of a renewed Secret, which get its private key too."""

    kind = "await-mirrors"

    issuer: ClusterObject

    def effects(self) -> Iterable[Effect]:
        return [effect for copy in self.copies for effect in issuance(copy.obj, self.issuer)]
