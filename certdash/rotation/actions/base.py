"""What every kind of step has in common."""

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from msgspec import Struct, field

from certdash.rotation.actions.objects import Permission
from certdash.rotation.plan import ClusterObject, Contents

if TYPE_CHECKING:
    from certdash.kube.client import Client

Status = dict[str, Any]
# A dry run stores nothing, so any time will do in its request.
DRY_RUN_TIME = "2000-01-01T00:00:00Z"


class Run(Protocol):
    """What the runner lends a step."""

    client: "Client"
    contents: Contents
    status: Status  # the step's own notes, as JSON, which outlive a kill. Never put a key here.
    accepted: list[str]
    timeout: int

    def now(self) -> dt.datetime:
        """The time by the runner's clock."""

    def remember(self, **notes: Any) -> None:
        """Add to the memo, and commit it before going on."""

    def report(self, progress: str) -> None:
        """Say how the step stands. If it times out, this is the reason given."""

    def audit(self, action: str, **detail: Any) -> None:
        """Record a write to the step's object. The same entry twice is recorded once."""

    def seconds_since(self, moment: str) -> float:
        """Since the step first asked about `moment`."""

    def extend_deadline(self) -> None:
        """Count the timeout from now."""


class Action(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One step of a plan. It is stored in the clear, and is safe to perform twice."""

    kind: ClassVar[str]  # its name in the database and the API
    role: ClassVar[str] = "write"  # or "restart", or "wait" for one that changes nothing

    obj: ClusterObject = field(name="place")

    def describe(self) -> str:
        raise NotImplementedError

    def needs(self) -> Iterable[Permission]:
        """The rights that the plan is refused without."""
        return ()

    def dry_run(self, client: "Client", contents: Contents) -> None:
        """Try it with the API server's dry run."""

    def locks(self) -> Iterable[ClusterObject]:
        """The objects that no other rotation may write while this one is under way."""
        return ()

    def recheck(self, client: "Client") -> None:
        """Before the rotation's first write: raise NothingWritten if the plan is out of date."""

    def observe(self, run: Run) -> Status:
        """What to note before the first write of the step's pass."""
        return {}

    def perform(self, run: Run) -> bool:
        """Do a little and return at once: True when finished, False to be called again.

        Raise StepFailed to go back, or NeedsPerson to wait. An unreachable cluster or a conflict
        is tried again until the rotation's timeout. A step that ends with its work undone says
        what remains under "left" in its memo.
        """
        raise NotImplementedError

    def reverse(self, status: Status) -> "Action | None":
        """The step that undoes this one, if it can be undone."""
        return None


class PlannedStep(NamedTuple):
    action: Action
    phase: int  # which pass, from 1
    batch: int  # steps with the same number run together, after all with a lower one
    wave: int = 0  # of a restart, from 1, which is the canary
