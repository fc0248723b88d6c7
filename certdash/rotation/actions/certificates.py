"""The steps that create and delete a cert-manager Certificate, in the cluster or through Git."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from certdash.discovery.cert_manager import GROUP, condition
from certdash.discovery.objects import nodes, text
from certdash.discovery.resources import api_path, path_of, resource_of
from certdash.discovery.snapshot import Ref
from certdash.kube.errors import Forbidden, NotFound
from certdash.rotation.actions import objects
from certdash.rotation.actions.base import Action, Run, Status
from certdash.rotation.actions.commits import Commit
from certdash.rotation.actions.objects import Json, Permission
from certdash.rotation.actions.sending import sending
from certdash.rotation.errors import Deleted, NothingWritten
from certdash.rotation.plan import ClusterObject, Contents

if TYPE_CHECKING:
    from certdash.kube.client import Client

PRESENT = "present"


def create(client: "Client", ref: Ref, manifest: bytes, dry_run: bool = False) -> Json:
    path = resource_of(ref.kind).path(ref.namespace)
    return client.create(path, msgspec.json.decode(manifest), dry_run=dry_run)


def refuse_rivals(client: "Client", certificate: Ref, secret: Ref) -> None:
    """Two Certificates for one Secret have it issued again and again."""
    for each in client.items(resource_of(certificate.kind).path(secret.namespace)):
        name = text(each, "metadata.name")
        if name == certificate.name or text(each, "spec.secretName") == secret.name:
            raise NothingWritten(f"Certificate {name} exists already. Use it, or delete it.")


def is_owned_by(found: Json | None, certificate: Ref) -> bool:
    owners = nodes(found, "metadata.ownerReferences")
    return (certificate.kind, certificate.name) in ((e.get("kind"), e.get("name")) for e in owners)


class CreateCertificate(Action, frozen=True):
    kind = "create-certificate"

    secret: Ref
    manifest: str  # by digest
    issuer: str

    def describe(self) -> str:
        return f"Create {self.obj}, for {self.issuer} to issue and renew {self.secret.name}"

    def needs(self) -> Iterable[Permission]:
        ref = self.obj.ref
        yield from objects.permissions(Ref(ref.kind, ref.namespace, ""), "create")
        yield from objects.permissions(ref, "get", "delete")

    def recheck(self, client: "Client") -> None:
        refuse_rivals(client, self.obj.ref, self.secret)

    def dry_run(self, client: "Client", contents: Contents) -> None:
        self.recheck(client)
        create(client, self.obj.ref, contents[self.manifest], dry_run=True)

    def perform(self, run: Run) -> bool:
        found = run.client.find(path_of(self.obj.ref)) if run.status.get("sent") else None
        if text(found, "spec.secretName") != self.secret.name:
            self.recheck(run.client)
            with sending(run, self.obj):
                create(run.client, self.obj.ref, run.contents[self.manifest])
        run.audit("object.created")
        return True

    def may_have_changed(self, status: Status) -> bool:
        return bool(status.get("sent"))

    def reverse(self, status: Status) -> Action:
        return DeleteCertificate(self.secret, obj=self.obj)


class DeleteCertificate(Action, frozen=True):
    kind = "delete-certificate"

    secret: Ref

    def describe(self) -> str:
        return f"Delete {self.obj}, which this rotation created"

    def needs(self) -> Iterable[Permission]:
        return objects.permissions(self.obj.ref, "get", "delete")

    def perform(self, run: Run) -> bool:
        found = run.client.find(path_of(self.obj.ref))
        if text(found, "spec.secretName") == self.secret.name and found:
            if not found["metadata"].get("deletionTimestamp"):
                self.delete(run, found)
            run.report("It is still being deleted.")
            return False
        for path in run.status.get("orphans", ()):
            with suppress(NotFound, Forbidden):
                run.client.delete(path)
        if run.status.get("sent"):
            run.audit("object.deleted")
        run.report("")
        return True

    def delete(self, run: Run, found: Json) -> None:
        """With --enable-certificate-owner-ref, the Secret would be deleted along with it."""
        options: Json = {"preconditions": objects.unless_changed(found)["metadata"]}
        is_issuing = text(condition(found.get("status"), "Issuing"), "status") == "True"
        if is_issuing or is_owned_by(run.client.find(path_of(self.secret)), self.obj.ref):
            options["propagationPolicy"] = "Orphan"
            run.update_status(orphans=self.other_dependents(run.client, found))
        with suppress(Deleted), sending(run, self.obj):
            run.client.delete(path_of(self.obj.ref), options)

    def other_dependents(self, client: "Client", found: Json) -> list[str]:
        requests, paths = api_path(GROUP, "v1", "certificaterequests", self.secret.namespace), []
        with suppress(Forbidden, NotFound):
            own = (each for each in client.items(requests) if is_owned_by(each, self.obj.ref))
            paths = [f"{requests}/{each['metadata']['name']}" for each in own]
        next_key = replace(self.secret, name=text(found, "status.nextPrivateKeySecretName"))
        is_temporary = objects.is_valid(next_key) and next_key != self.secret
        if is_temporary and is_owned_by(client.find(path_of(next_key)), self.obj.ref):
            paths.append(path_of(next_key))
        return paths


class CommitCertificate(Commit, frozen=True, kw_only=True):
    """Puts the Certificate where the Secret's manifest was, or with `is_revert` takes it out."""

    kind = "commit-certificate"

    secret: Ref
    manifest: str  # by digest
    is_revert: bool = False
    removed: str = ""  # for a revert: the Secret's manifest, if its keys were encrypted

    @property
    def before(self) -> list[str]:
        return [PRESENT if self.is_revert else ""]

    @property
    def after(self) -> list[str]:
        return ["" if self.is_revert else PRESENT]

    @property
    def advice(self) -> str:
        return f" If nothing prunes it, delete {self.obj} yourself." if self.is_revert else ""

    def describe(self) -> str:
        old, new = (self.obj, self.secret) if self.is_revert else (self.secret, self.obj)
        where = replace(self.file, form="plain")
        return f"Replace {old} with {new} in {where}"

    def needs(self) -> Iterable[Permission]:
        return objects.permissions(self.obj.ref, "get")

    def locks(self) -> Iterable[ClusterObject]:
        return ()

    def recheck(self, client: "Client") -> None:
        refuse_rivals(client, self.obj.ref, self.secret)

    def dry_run(self, client: "Client", contents: Contents) -> None:
        self.recheck(client)
        with suppress(Forbidden):  # only Flux or Argo CD may be allowed to
            create(client, self.obj.ref, contents[self.manifest], dry_run=True)

    def held(self, client: "Client") -> list[str]:
        secret = text(client.find(path_of(self.obj.ref)), "spec.secretName")
        return [PRESENT if secret == self.secret.name else secret]

    def reverse(self, status: Status) -> Action:
        return replace(self, is_revert=True, removed=status.get("removed", ""))
