"""The files that a cluster is deployed from: a repository's branch, or a folder of the user's."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from certdash.discovery.documents import Unparsable
from certdash.discovery.resources import path_of, resource_of
from certdash.discovery.snapshot import Ref
from certdash.gitops import deployments, swapping, trees
from certdash.gitops.definitions import Definition, Tree
from certdash.gitops.editing import Change, Editor, shows_key
from certdash.gitops.errors import CannotEdit
from certdash.gitops.manifests import Manifest
from certdash.gitops.remotes import Clone
from certdash.kube.client import Client
from certdash.kube.errors import Forbidden
from certdash.pki.reading import read_value
from certdash.rotation.actions.certificates import CommitCertificate, is_owned_by
from certdash.rotation.actions.commits import Commit
from certdash.rotation.actions.objects import values_of
from certdash.rotation.actions.opened import read_opened
from certdash.rotation.goals import Output
from certdash.rotation.models import Repository
from certdash.rotation.plan import Contents

# Anywhere else, a tenant could plant a sealing key of their own.
SEALING_NAMESPACE = "kube-system"
SEALING_LABEL = "sealedsecrets.bitnami.com/sealed-secrets-key=active"


class Edited(NamedTuple):
    files: dict[str, bytes]
    notes: list[str]
    doubts: list[str]
    removed: str = ""  # the manifest of a Secret that was handed over


class Checkout:
    def __init__(
        self, tree: Tree, client: Client, sealing_pem: bytes, repository: Repository | None = None
    ) -> None:
        self.tree, self.client, self.repository = tree, client, repository
        self.sealing_pem = sealing_pem

    def __str__(self) -> str:
        return f"repository {self.repository}" if self.repository else "the folder"

    @classmethod
    def of_folder(cls, output: Output, client: Client) -> Self:
        return cls(Tree(trees.read_folder(Path(output.folder))), client, output.sealing_pem)

    @classmethod
    def of_repository(cls, repository: Repository, clone: Clone, client: Client) -> Self:
        clone.fetch()
        applied = deployments.deployments(client)
        roots = [e.root for e in applied if deployments.is_same_repository(e.url, repository.url)]
        tree = Tree(clone.files(), repository.path, roots)
        return cls(tree, client, repository.sealing_certificate.encode(), repository)

    def find(self, ref: Ref) -> Definition | None:
        found = self.tree.find(ref)
        is_its_own = not self.repository or self.repository.namespaces == [ref.namespace]
        # A plain file shows by its content whose it is. An encrypted one could be anybody's.
        if found and not (found.is_placed or found.form == "plain" or is_its_own):
            raise CannotEdit(
                "git-ambiguous",
                f"Nothing says in which namespace {found.path} is applied, so it may not be the "
                f"file of {ref}. Give it a metadata.namespace.",
            )
        return found

    def edit(self, commits: Collection[Commit], contents: Contents) -> Edited:
        read = cache(lambda ref: self.client.find(path_of(ref)))
        editor = Editor(self.tree, read, cache(self.sealing_certificate))
        values = (each for each in commits if not isinstance(each, CommitCertificate))
        files, removed = editor.apply([self.change_of(each, contents) for each in values]), ""
        for commit in (each for each in commits if isinstance(each, CommitCertificate)):
            if swapped := self.swap(commit, contents):
                files[commit.file.path], removed = swapped
        return Edited(files, editor.notes, editor.doubts, removed)

    def swap(self, commit: CommitCertificate, contents: Contents) -> swapping.Swapped | None:
        """None if the files are as the commit would leave them."""
        path, secret, found = commit.file.path, commit.secret, self.find(commit.secret)
        try:
            manifest = Manifest.read(path, self.tree.files.get(path, b""))
        except Unparsable as error:
            raise CannotEdit("not-editable", f"{path} cannot be edited: {error}.") from None
        at = swapping.certificate_in(manifest, secret)
        if bool(found) != bool(at) and bool(found) == commit.is_revert:
            return None
        if found and found.path == path and not at:
            certificate = msgspec.json.decode(contents[commit.manifest])
            return swapping.with_certificate(self.tree, manifest, found, secret, certificate)
        if found or not at:
            message = f"{path} in {self} should define either {secret} or {commit.obj}."
            raise CannotEdit("git-differs", f"{message} Put that right, and try again.")
        if is_owned_by(self.client.find(path_of(secret)), commit.obj.ref):
            raise CannotEdit(
                "not-editable",
                f"{secret} would be deleted along with {commit.obj}, since cert-manager runs with "
                "--enable-certificate-owner-ref. Turn that off, and try again.",
            )
        return swapping.with_secret(manifest, at, secret, commit.removed)

    def change_of(self, commit: Commit, contents: Contents) -> Change:
        ref = commit.obj.ref
        if (definition := self.find(ref)) is None:
            message = f"No file in {self} defines {ref} any more. Put it back, and try again."
            raise CannotEdit("git-not-found", message)
        before = {edit.key: contents.get(edit.before) for edit in commit.edits}
        after = {edit.key: contents[edit.after] if edit.after else None for edit in commit.edits}
        opened = {edit.key: read_opened(contents, edit.after) for edit in commit.edits}
        truststores = [key for key, found in opened.items() if found and not shows_key(found)]
        return Change(ref, definition, before, after, truststores)

    def sealing_certificate(self) -> bytes:
        """The controller seals with its newest key."""
        if self.sealing_pem:
            return self.sealing_pem
        path = resource_of("Secret").path(SEALING_NAMESPACE)
        try:
            keys = list(self.client.items(path, labelSelector=SEALING_LABEL))
        except Forbidden:
            keys = []
        values = (values_of("Secret", each).get("tls.crt", b"") for each in keys)
        if found := [each for value in values for each in read_value(value).certificates[:1]]:
            return max(found, key=lambda each: each.not_before).pem
        advice = "An admin must add it to the repository" if self.repository else "Give it"
        raise CannotEdit(
            "no-sealing-certificate",
            f"No certificate of Sealed Secrets can be read in namespace {SEALING_NAMESPACE}. "
            f"{advice}, as printed by kubeseal --fetch-cert.",
        )
