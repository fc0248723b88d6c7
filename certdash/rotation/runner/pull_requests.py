"""The pull request for one phase's commits to one repository.

Its state is in the status of the first of those steps, so it outlives the process.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from certdash.gitops.errors import GitError
from certdash.gitops.forges import Forge, PullRequest, forge_of
from certdash.gitops.remotes import Clone
from certdash.rotation.actions.commits import Commit
from certdash.rotation.actions.writes import describe_keys
from certdash.rotation.checkouts import Checkout
from certdash.rotation.errors import NeedsConfirmation
from certdash.rotation.models import Repository, Step
from certdash.rotation.models.rotations import GIT_TROUBLE, MERGE
from certdash.rotation.plan import GIT_AHEAD, digest
from certdash.rotation.runner import descriptions
from certdash.rotation.runner.lease import RunContext
from certdash.rotation.runner.steps import StepRun

# Flux and Argo CD take minutes.
APPLIED_WITHIN = dt.timedelta(hours=1)
AGAIN = "Try again to open a new one from the branch as it is now"


def proposals(context: RunContext, steps: Iterable[Step]) -> Iterator["Proposal"]:
    groups: dict[tuple[int, str], list[tuple[Step, Commit]]] = defaultdict(list)
    for step in steps:
        if isinstance(step.action, Commit):
            groups[step.phase, step.action.file.repository].append((step, step.action))
    return (Proposal(context, *zip(*each, strict=True)) for each in groups.values())


class Proposal:
    def __init__(
        self, context: RunContext, steps: tuple[Step, ...], commits: tuple[Commit, ...]
    ) -> None:
        self.context, self.steps, self.commits = context, steps, commits
        self.run = StepRun(context, steps[0])
        self.status, self.client = self.run.status, self.run.client

    @cached_property
    def repository(self) -> Repository:
        return Repository.named(self.commits[0].file.repository)

    @cached_property
    def forge(self) -> Forge:
        return forge_of(self.repository.remote())

    @cached_property
    def held(self) -> list[list[str] | None]:
        return [commit.held(self.client) for commit in self.commits]

    @property
    def is_untouched(self) -> bool:
        return self.held == [each.before for each in self.commits]

    @property
    def is_applied(self) -> bool:
        """In a rollback the old content may only show that the new is merged and still to come."""
        if self.held != [each.after for each in self.commits]:
            self.run.update_status(differed=True)
            return False
        return not self.run.in_rollback or bool(self.status.get("differed") or self.is_merged)

    @property
    def is_merged(self) -> bool:
        return "merged" in self.status

    @property
    def label(self) -> str:
        what = "The reverting pull request" if self.run.in_rollback else "Pull request"
        return f"{what} {self.status['url']}"

    def wait(self) -> NeedsConfirmation:
        """Opens it if need be. Returns what there is to wait for, or raises what has gone wrong."""
        self.check_objects()
        if not (self.is_merged or self.status.get("number")):
            self.open()
        if not self.is_merged:
            outdated = self.outdated_file()  # first, since a merge changes the files too
            found = self.forge.get(self.status["number"])
            if found.state != "merged" and not self.is_merged:
                return self.wait_for_merge(found, outdated)
        advice = self.commits[0].advice
        if self.run.seconds_since("merged") > APPLIED_WITHIN.total_seconds():
            message = (
                f"The change has been in repository {self.repository} for over an hour, and the "
                "cluster does not have it. Check Flux or Argo CD; certdash keeps waiting."
            )
            return NeedsConfirmation(GIT_TROUBLE, message + advice)
        done = f"{self.label} is merged" if self.status.get("number") else "Git has the change"
        return NeedsConfirmation(MERGE, f"{done}. Waiting for the cluster to apply it.{advice}")

    def check_kept_keys(self) -> None:
        for commit in self.commits:
            if lost := commit.lost_keys(self.client):
                message = (
                    f"The private key in {commit.obj} ({describe_keys(lost)}) has changed, and may "
                    "not match the certificate, so nothing is restarted. Put that right, and "
                    "certdash goes on; or try again to restart anyway."
                )
                self.run.require_confirmation(GIT_TROUBLE, message)

    def check_merged(self) -> None:
        """The cluster has it. If that is by someone's own hand, the next sync will undo it."""
        if self.is_merged or not self.status.get("number"):
            return
        try:
            if self.forge.get(self.status["number"]).state == "merged":
                self.run.seconds_since("merged")
            if self.is_merged or self.outdated_file():
                return
        except GitError:
            return  # pods must not wait for the Git server
        message = (
            "The cluster has the planned content, but Git does not, so Flux or Argo CD will undo "
            f"it. {self.label} is not merged. Merge it, or try again to go on without it."
        )
        self.run.require_confirmation(GIT_TROUBLE, message)

    def check_objects(self) -> None:
        for commit, held in zip(self.commits, self.held, strict=True):
            pairs = zip(held or (), commit.before, commit.after, strict=False)
            if held is None or any(value not in planned for value, *planned in pairs):
                state = "has been deleted" if held is None else "holds other content than planned"
                message = (
                    f"{commit.obj} {state}, so nothing is restarted. Put that right, and certdash "
                    "goes on; or roll back or abandon the rotation, and plan again."
                )
                raise NeedsConfirmation(GIT_TROUBLE, message)

    def wait_for_merge(self, found: PullRequest, outdated: str) -> NeedsConfirmation:
        is_ours, branch = found.head == self.status["commit"], self.repository.branch
        if found.state == "closed":
            problem = f"{self.label} was closed without being merged. Reopen it, or roll back."
        elif is_ours and outdated:
            problem = (
                f"{self.label} is out of date, since {outdated} has changed on branch {branch}."
            )
        elif is_ours:
            return NeedsConfirmation(MERGE, f"{self.label} is open. Review and merge it.")
        else:
            return NeedsConfirmation(
                MERGE,
                f"{self.label} is open, and someone has pushed to its branch. certdash goes on "
                "only if the cluster gets exactly the planned content.",
            )
        self.run.require_confirmation(GIT_TROUBLE, f"{problem} {AGAIN}.")
        if self.close().state != "merged":
            self.run.update_status(number=0, commit="", attempt=self.status.get("attempt", 0) + 1)
            self.mark_sent(False)
        return self.wait()

    def outdated_file(self) -> str:
        """Also notices the change on the branch, which it may reach without the pull request."""
        with self.forge.remote.clone() as clone:
            if clone.tip() == self.status["base"]:
                return ""
            clone.fetch()
            changed = [path for path, blob in self.status["blobs"] if clone.blob(path) != blob]
        if [clone.blob(path) for path, _ in self.status["blobs"]] == self.status["made"]:
            self.run.seconds_since("merged")
        elif not changed:
            self.run.update_status(base=clone.commit)
        return changed[0] if changed else ""

    @property
    def branch(self) -> str:
        """Installations that share a repository count their rotations alike, hence the digest."""
        rotation, step = self.context.rotation, self.steps[0]
        unique = digest(f"{rotation.lock_token} {step.pk} {self.status.get('attempt', 0)}".encode())
        what = f"{'revert-' * step.in_rollback}{rotation.pk}-phase-{step.phase}"
        return f"certdash/{what}-{unique[:6]}"

    def open(self) -> None:
        """Safe to repeat: one whose reply was lost is found by its branch."""
        found = self.forge.find(self.branch) if self.status.get("commit") else None
        if found is None:
            title = descriptions.title(self.context, self.steps[0])
            if not self.push(title):
                self.mark_sent(True)
                self.run.seconds_since("merged")
                return
            text = descriptions.description(self.context, self.steps[0], self.repository)
            self.mark_sent(True)
            self.context.extend_lease()
            found = self.forge.open(self.branch, title, text)
        self.record(found)

    def record(self, found: PullRequest) -> None:
        url = self.forge.page(found.number)
        self.run.audit("pull-request.opened", url=url, commit=self.status["commit"])
        self.run.update_status(number=found.number, url=url)

    def push(self, message: str) -> bool:
        """False if the files need no change."""
        with self.forge.remote.clone() as clone:
            checkout = Checkout.of_repository(self.repository, clone, self.client)
            edited = checkout.edit(self.commits, self.context.contents)
            if edited.doubts and GIT_AHEAD not in self.run.accepted and not self.is_own(clone):
                doubt = f"{edited.doubts[0]} Try again to go on anyway."
                self.run.require_confirmation(GIT_TROUBLE, doubt, about=self.branch)
            if not edited.files:
                return False
            commit = clone.make_commit(edited.files, message)
            blobs = [[path, clone.blob(path)] for path in edited.files]
            self.context.extend_lease()
            made = [clone.store(content) for content in edited.files.values()]
            self.run.update_status(commit=commit, base=clone.commit, blobs=blobs, made=made)
            if edited.removed:
                self.run.update_status(removed=edited.removed)
            clone.push(commit, self.branch)
        return True

    def is_own(self, clone: Clone) -> bool:
        """Whether the files are as this rotation left them, and so hide nobody else's change."""
        made = {blob for step in self.context.steps for blob in step.status.get("made", ())}
        return all(clone.blob(commit.file.path) in made for commit in self.commits)

    def mark_sent(self, sent: bool) -> None:
        with self.context.fenced():
            for step in self.steps:
                StepRun(self.context, step).update_status(sent=sent)

    def close(self) -> PullRequest:
        """Someone may merge it at this very moment, so the state afterwards is what counts."""
        number = self.status["number"]
        if (found := self.forge.get(number)).state != "open":
            return found
        try:
            self.forge.close(number)
            self.run.audit("pull-request.closed", url=self.status["url"])
        except GitError:
            if self.forge.get(number).state == "open":
                raise
        return self.forge.get(number)

    def withdraw(self) -> None:
        """Before a rollback. What was never merged needs no reverting."""
        if not self.status.get("sent") or self.is_merged:
            return
        if not self.status.get("number") and (lost := self.forge.find(self.branch)):
            self.record(lost)
        if self.status.get("number") and self.close().state == "merged":
            self.run.seconds_since("merged")
        else:
            self.outdated_file()
        pairs = zip(self.commits, self.held, strict=True)
        has_arrived = any(new in (held or ()) for commit, held in pairs for new in commit.after)
        if not (self.is_merged or has_arrived):
            self.mark_sent(False)
