"""The steps that change nothing, and only delay the next ones."""

from collections.abc import Iterable

from certdash.discovery.resources import path_of
from certdash.discovery.snapshot import Ref
from certdash.kube.reading import read_cluster
from certdash.pki.certificates import Certificate
from certdash.pki.reading import read_value
from certdash.probes.addresses import parse_address
from certdash.probes.connections import Chain, chain_at
from certdash.probes.handshake import NotChecked
from certdash.rotation.actions import objects
from certdash.rotation.actions.base import Action, Run
from certdash.rotation.actions.effects import Effect, RestartedByHand
from certdash.rotation.actions.objects import Permission
from certdash.rotation.errors import NeedsConfirmation, StepFailed
from certdash.rotation.plan import COMPROMISED_KEY, OUTSIDE_CLIENTS, ClusterObject

# Behind a load balancer, one good answer may be luck.
GOOD_HANDSHAKES = 3


class Settle(Action, frozen=True):
    """The API server and other controllers reload a CA bundle a moment after it is written."""

    kind = "settle"
    role = "wait"

    seconds: int

    def describe(self) -> str:
        return f"Wait {self.seconds} s for controllers to reload the change"

    def perform(self, run: Run) -> bool:
        run.extend_deadline()
        return run.seconds_since("began") >= self.seconds


class Pause(Action, frozen=True):
    kind = "pause"
    role = "wait"

    reason: str
    until: str  # completes "Wait for confirmation that"

    def describe(self) -> str:
        return f"Wait for confirmation that {self.until}"

    def effects(self) -> Iterable[Effect]:
        return [RestartedByHand()] if self.reason == "will-not-roll" else []

    def perform(self, run: Run) -> bool:
        if run.status.get("confirmed"):
            return True
        if self.reason == OUTSIDE_CLIENTS and OUTSIDE_CLIENTS in run.accepted:
            run.report("The wait for clients outside the cluster was skipped on request.")
            return True
        raise NeedsConfirmation(self.reason, f"Confirm when {self.until}.")


class AwaitRenewal(Action, frozen=True):
    kind = "await-renewal"
    role = "wait"

    key: str
    old: str  # the fingerprint of the leaf to be renewed

    def describe(self) -> str:
        return f"Wait for a new certificate in {self.obj} (key {self.key})"

    def needs(self) -> Iterable[Permission]:
        return objects.permissions(self.obj.ref, "get")

    def perform(self, run: Run) -> bool:
        stored = stored_certificates(run, self.obj.ref, self.key)
        if not stored or (leaf := stored[0].sha256) == self.old:
            run.report("The Secret still holds the old certificate.")
            return False
        check_renewed_key(run, self.obj, stored)
        run.report(f"The Secret now holds the certificate with SHA-256 {leaf}.")
        return True


def check_renewed_key(run: Run, secret: ClusterObject, renewed: Iterable[Certificate]) -> None:
    """cert-manager before 1.18 keeps the key by default, and a secret store may give anything."""
    marked = run.compromised_keys()
    if any(each.key_sha256 in marked for each in renewed):
        raise StepFailed(
            f"{secret} was renewed, but still has a key that is marked as compromised "
            f"({COMPROMISED_KEY}). With cert-manager, set privateKey.rotationPolicy to Always."
        )


def stored_certificates(run: Run, ref: Ref, key: str) -> Chain:
    found = run.client.find(path_of(ref)) or {}
    contents = read_value(objects.values_of(ref.kind, found).get(key, b""))
    if contents.locked:  # only a scan knows where to look for its password
        scanned = read_cluster(run.client, [ref.namespace]).locations
        return next((each.certificates for each in scanned if each.identity == (ref, key)), ())
    return contents.certificates


def stored_leaf(run: Run, obj: ClusterObject, key: str) -> str:
    certificates = stored_certificates(run, obj.ref, key)
    return certificates[0].sha256 if certificates else ""


class Verify(Action, frozen=True):
    kind = "verify"
    role = "wait"

    address: str
    server_name: str
    key: str
    sha256: str = ""  # default: whatever the Secret holds by then

    def describe(self) -> str:
        return f"Check that {self.address} serves the new certificate"

    def perform(self, run: Run) -> bool:
        wanted = self.sha256 or stored_leaf(run, self.obj, self.key)
        try:
            served = chain_at(parse_address(self.address), self.server_name)[0].sha256
        except NotChecked as error:
            served = ""
            run.report(f"The TLS handshake with {self.address} failed ({error}).")
        good = run.status.get("good", 0) + 1 if served and served == wanted else 0
        run.update_status(good=good)
        if good:
            run.report(f"It serves the certificate with SHA-256 {served}.")
        elif served:
            run.report(f"{self.address} serves another certificate, with SHA-256 {served}.")
        return good >= GOOD_HANDSHAKES
