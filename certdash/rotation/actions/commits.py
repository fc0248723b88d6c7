"""The step that changes an object in the file that it is applied from."""

from typing import TYPE_CHECKING

from msgspec import Struct

from certdash.discovery.resources import path_of
from certdash.rotation.actions.base import Action, Run, Status
from certdash.rotation.actions.writes import Edit, Write, describe_keys, digests_of
from certdash.rotation.plan import Contents

if TYPE_CHECKING:
    from certdash.kube.client import Client

FORMS = {"plain": "", "sops": ", encrypted with SOPS", "sealed": ", sealed"}


class GitFile(Struct, frozen=True):
    repository: str  # its name, or "" for a checkout of the user's
    path: str
    form: str = "plain"

    def __str__(self) -> str:
        within = f" in repository {self.repository}" if self.repository else ""
        return f"{self.path}{within}{FORMS[self.form]}"


class Commit(Write, frozen=True, kw_only=True):
    """A Write that Flux or Argo CD makes, so its effects are the same.

    Those of one phase share a pull request, which runner/pull_requests.py opens and waits for.
    """

    kind = "commit"

    file: GitFile
    # The keys and digests of the private keys that stay, which a new certificate must still match.
    kept: tuple[tuple[str, str], ...] = ()

    @property
    def before(self) -> list[str]:
        """What `held` gives until the commit is applied."""
        return [edit.before for edit in self.edits]

    @property
    def after(self) -> list[str]:
        return [edit.after for edit in self.edits]

    @property
    def advice(self) -> str:
        """While it is merged and not applied."""
        return ""

    def describe(self) -> str:
        return f"{self.purpose} {self.obj} ({describe_keys(self.keys)}) through {self.file}"

    def dry_run(self, client: "Client", contents: Contents) -> None:
        """An admission policy may well allow this write to Flux alone."""

    def held(self, client: "Client") -> list[str] | None:
        """The digests of its keys' values, or None if the object is gone."""
        if (found := client.find(path_of(self.obj.ref))) is None:
            return None
        live = digests_of(self.obj.ref.kind, found)
        return [live.get(key, "") for key in self.keys]

    def lost_keys(self, client: "Client") -> list[str]:
        found = client.find(path_of(self.obj.ref)) if self.kept else None
        live = digests_of(self.obj.ref.kind, found) if found else {}
        return [key for key, value in self.kept if live.get(key) != value]

    def perform(self, run: Run) -> bool:
        return self.held(run.client) == self.after

    def may_have_changed(self, status: Status) -> bool:
        return bool(status.get("sent"))

    def audit_unanswered(self, run: Run) -> None:
        """certdash sends no write of its own."""

    def reverse(self, status: Status) -> Action:
        edits = tuple(Edit(edit.key, edit.after, edit.before) for edit in self.edits)
        return Commit(edits, "Restore", obj=self.obj, file=self.file, kept=self.kept)
