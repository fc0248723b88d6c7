"""The steps that let go of a Secret for cert-manager, follow its issuance, and take it back."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from certdash.discovery.cert_manager import condition, reason_of
from certdash.discovery.objects import text
from certdash.discovery.recognition import CERTIFICATE_NAME
from certdash.discovery.resources import path_of
from certdash.discovery.snapshot import Issuer, Ref
from certdash.kube.errors import Forbidden
from certdash.kube.finding import find_by_list, find_issuer
from certdash.pki import chains
from certdash.pki.certificates import Certificate, parse_certificate
from certdash.pki.reading import read_value
from certdash.rotation.actions import objects, ownership
from certdash.rotation.actions.base import Action, Run, Status
from certdash.rotation.actions.objects import Json, Permission, dig, timestamp
from certdash.rotation.actions.renewals import RenewWithCertManager, revision_of
from certdash.rotation.actions.sending import sending
from certdash.rotation.actions.waits import stored_certificates
from certdash.rotation.actions.writes import Edit, Write, describe_keys, digests_of
from certdash.rotation.errors import NothingWritten, StepFailed
from certdash.rotation.plan import COMPROMISED_KEY, ClusterObject, Contents, digest

if TYPE_CHECKING:
    from certdash.kube.client import Client

CONTROLLER_LABEL = "controller.cert-manager.io/fao"
# Sealed Secrets writes a Secret that it owns, or that has one of these.
SEALED_MANAGED = "sealedsecrets.bitnami.com/managed"
SEALED_PATCHED = "sealedsecrets.bitnami.com/patch"
CLOCK_SKEW_SECONDS = 10
QUIET_SECONDS = 1
Marks = dict[str, str | None]  # None removes one


def owners_but(found: Json, kind: str) -> Json:
    """The part of a metadata patch that drops the owners of this kind."""
    owners = found["metadata"].get("ownerReferences") or []
    kept = [each for each in owners if each.get("kind") != kind]
    return {} if kept == owners else {"ownerReferences": kept or None}


class Signer(Struct, frozen=True):
    """What signed the trial certificate. If it has changed, that predicts nothing."""

    issuer: Issuer
    secret: Ref | None = None  # of a CA issuer
    sha256: str = ""

    def check(self, client: "Client") -> None:
        ref = self.issuer.ref
        with suppress(Forbidden):
            now = find_issuer(client, ref)
            is_same = now and not now.not_ready and now.revision == self.issuer.revision
            if is_same and self.secret:
                values = objects.values_of("Secret", find_by_list(client, self.secret) or {})
                stored = read_value(values.get("tls.crt", b"")).certificates
                is_same = self.sha256 in (each.sha256 for each in stored)
            if not is_same:
                raise NothingWritten(f"{ref} or its CA has changed since the plan was made.")


class Release(Write, frozen=True, kw_only=True):
    """Stands for the write that cert-manager will make, with the trial certificate's values."""

    kind = "release"

    certificate: str
    signer: Signer
    annotations: dict[str, str] = {}  # that keep Flux and Argo CD from pruning the Secret

    def describe(self) -> str:
        keep = ", and keep it from being pruned" if self.annotations else ""
        return f"Keep a copy of {self.obj} for a rollback{keep}"

    def recheck(self, client: "Client") -> None:
        super().recheck(client)
        self.signer.check(client)

    def perform(self, run: Run) -> bool:
        found = self.read(run.client)
        live = digests_of("Secret", found)
        if any(live.get(edit.key, "") != edit.before for edit in self.edits):
            raise self.changed_error()
        self.signer.check(run.client)
        if "annotations" not in run.status:
            had = dig(found, "metadata", "annotations")
            own = (*self.annotations, SEALED_MANAGED, SEALED_PATCHED)
            before = {k: v for k, v in had.items() if k.startswith("cert-manager.io/")}
            before |= {name: had.get(name) for name in own}
            if owners_but(found, "SealedSecret"):  # which has another uid once it is back
                before[SEALED_MANAGED] = "true"
            label = dig(found, "metadata", "labels").get(CONTROLLER_LABEL)
            written = {"data": dict.fromkeys(self.keys, "")}
            owners = ownership.owners_of(ownership.given_back(found), written, ownership.MANAGER)
            run.update_status(annotations=before, label=label, owners=owners)
        with sending(run, self.obj):
            self.send(run.client, found, run.contents)
        return True

    def metadata(self, found: Json) -> Json:
        had = dig(found, "metadata", "annotations")
        marks: Marks = dict.fromkeys((SEALED_MANAGED, SEALED_PATCHED)) | self.annotations
        changed = {name: value for name, value in marks.items() if had.get(name) != value}
        return owners_but(found, "SealedSecret") | ({"annotations": changed} if changed else {})

    def send(self, client: "Client", found: Json, values: Contents, dry_run: bool = False) -> None:
        if changes := self.metadata(found):
            body = {"metadata": objects.unless_changed(found)["metadata"] | changes}
            client.patch(path_of(self.obj.ref), body, dry_run=dry_run)

    def audit_unanswered(self, run: Run) -> None:
        """It writes no value."""

    def reverse(self, status: Status) -> Action:
        return TakeBack(
            tuple(Edit(edit.key, edit.after, edit.before) for edit in self.edits),
            "Restore",
            obj=self.obj,
            certificate=self.certificate,
            annotations=status.get("annotations", {}),
            label=status.get("label"),
            owners=status.get("owners", []),
        )


class TakeBack(Write, frozen=True, kw_only=True):
    """Comes once the Certificate is gone, or cert-manager would overwrite it."""

    kind = "take-back"

    certificate: str
    annotations: Marks
    label: str | None
    owners: list[Json]  # the field managers that its values had

    def describe(self) -> str:
        return f"Restore {self.obj} ({describe_keys(self.keys)}), without cert-manager's marks"

    def perform(self, run: Run) -> bool:
        found = self.read(run.client)
        live, had = digests_of("Secret", found), dig(found, "metadata", "annotations")
        is_issued = had.get(CERTIFICATE_NAME) == self.certificate
        if not is_issued and live.get("tls.crt") != self.values["tls.crt"]:
            self.check_may_overwrite(run, live)
        marks = dict.fromkeys(k for k in had if k.startswith("cert-manager.io/")) | self.annotations
        metadata = owners_but(found, "Certificate")
        if changed := {name: value for name, value in marks.items() if had.get(name) != value}:
            metadata["annotations"] = changed
        if dig(found, "metadata", "labels").get(CONTROLLER_LABEL) != self.label:
            metadata["labels"] = {CONTROLLER_LABEL: self.label}
        differing = [edit for edit in self.edits if live.get(edit.key, "") != edit.after]
        if not (metadata or differing):
            # A write that cert-manager had begun may still arrive.
            if run.seconds_since("restored") < QUIET_SECONDS:
                return False
            # Or the former owner's next server-side apply would conflict with cert-manager.
            path = path_of(self.obj.ref)
            ownership.reinstate(run.client, path, found, self.owners, "cert-manager")
            return True
        values = {edit.key: run.contents[edit.after] if edit.after else None for edit in differing}
        body, _ = objects.patch_of("Secret", found, values)
        body["metadata"] |= metadata
        with sending(run, self.obj):
            ownership.patch(run.client, path_of(self.obj.ref), found, body)
        if differing:
            run.audit("object.written", keys=self.keys)
        return False


class AwaitIssuance(Action, frozen=True):
    """Accepts only a certificate that works wherever the trial certificate would."""

    kind = "await-issuance"

    certificate: Ref
    trial: tuple[bytes, ...]  # DER, the leaf first
    anchors: tuple[bytes, ...] = ()  # each of which must verify it
    cas: tuple[str, ...] = ()  # the fingerprints that ca.crt must hold
    keystores: tuple[str, ...] = ()  # data keys

    @property
    def request(self) -> RenewWithCertManager:
        return RenewWithCertManager("v1", obj=ClusterObject(self.obj.cluster, self.certificate))

    def describe(self) -> str:
        return f"Wait for cert-manager to issue {self.certificate}, and check what it stores"

    def needs(self) -> Iterable[Permission]:
        return (*self.request.needs(), *objects.permissions(self.obj.ref, "get"))

    def perform(self, run: Run) -> bool:
        if (resource := run.client.find(self.request.path)) is None:
            raise StepFailed(f"{self.certificate} was deleted before it was issued.")
        status = resource.get("status") or {}
        issuing, ready = condition(status, "Issuing"), condition(status, "Ready")
        if text(issuing, "status") == "False":
            why = reason_of(issuing)
            raise StepFailed(f"cert-manager failed to issue {self.certificate} ({why}).")
        if not (issuing or revision_of(resource)):
            # It would adopt a Secret that matches, and its first issuance would go unwatched.
            self.request.send(run.client, resource, timestamp(run.now()))
        if issuing or not revision_of(resource) or text(ready, "status") != "True":
            said = reason_of(issuing or ready) or "it has not acted on the Certificate"
            run.report(f"cert-manager has not finished ({said}). See its CertificateRequests.")
            return False
        values = objects.values_of("Secret", run.client.find(path_of(self.obj.ref)) or {})
        chain = read_value(values.get("tls.crt", b"")).certificates
        if chain and 0 < (chain[0].not_before - run.now()).total_seconds() < CLOCK_SKEW_SECONDS:
            return False
        if fault := self.fault(run, values, chain):
            raise StepFailed(f"The certificate that cert-manager stored in {self.obj} {fault}.")
        run.update_status(written={key: digest(values[key]) for key in ("tls.crt", "tls.key")})
        run.record_new(chain)
        run.audit("certificate.issued", sha256=chain[0].sha256)
        run.report(f"The Secret now holds the certificate with SHA-256 {chain[0].sha256}.")
        return True

    def fault(self, run: Run, values: Contents, chain: tuple[Certificate, ...]) -> str:
        trial = tuple(map(parse_certificate, self.trial))
        if not chain or chain[0].key_sha256 not in read_value(values.get("tls.key", b"")).keys:
            return "is missing, or does not match its private key"
        leaf, now = chain[0], run.now()
        if not run.compromised_keys().isdisjoint(each.key_sha256 for each in chain):
            return f"has a key that is marked as compromised ({COMPROMISED_KEY})"
        if not all(each.valid_at(now) for each in chain):
            return "is not valid at this time"
        if lost := sorted(set(trial[0].names) - set(leaf.names)):
            return f"lacks the name {lost[0]}"
        if leaf.subject != trial[0].subject:
            return f"has the subject {leaf.subject!r}, not {trial[0].subject!r}"
        if leaf.usages and not set(trial[0].usages or ["any"]) <= set(leaf.usages):
            return f"is only for {', '.join(leaf.usages)}"
        anchors = list(map(parse_certificate, self.anchors))
        is_trusted = all(chains.is_trusted(chain, [each], None) for each in anchors)
        if not (is_trusted if anchors else is_from_same_ca(chain[-1], trial[-1])):
            return f"is from another CA than planned ({leaf.issuer})"
        stored = read_value(values.get("ca.crt", b"")).certificates
        if self.cas and {each.sha256 for each in stored} != set(self.cas):
            return "comes with other CAs in ca.crt than planned"
        for key in self.keystores:
            if leaf not in stored_certificates(run, self.obj.ref, key):
                return f"is not in {key}, or its password does not open that"
        return ""


def is_from_same_ca(one: Certificate, other: Certificate) -> bool:
    """Where the root is nowhere to be seen."""
    return (one.issuer, one.issuer_key_id) == (other.issuer, other.issuer_key_id)
