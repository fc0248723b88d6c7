"""What every kind of step has in common."""

import datetime as dt
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from msgspec import Struct, field

from certdash.pki.certificates import Certificate
from certdash.rotation.actions.effects import Effect
from certdash.rotation.actions.objects import Permission
from certdash.rotation.plan import ClusterObject, Contents

if TYPE_CHECKING:
    from certdash.kube.client import Client

Status = dict[str, Any]
# A dry run stores nothing, so any time will do in its request.
DRY_RUN_TIME = "2000-01-01T00:00:00Z"


class Run(Protocol):
    """What the runner gives a step to work with."""

    status: Status  # stored as JSON, so its keys keep their names. Never put a private key here.
    accepted: list[str]
    in_rollback: bool
    timeout: int
    may_probe: bool

    @property
    def client(self) -> "Client":
        """For the cluster of the step's object. It may refuse a write with WriteWithheld."""

    @property
    def contents(self) -> Contents:
        """The plan's values, decrypted."""

    def now(self) -> dt.datetime:
        """The time by the runner's clock."""

    def compromised_keys(self) -> frozenset[str]:
        """The fingerprints that are marked now."""

    def written_at(self) -> dt.datetime | None:
        """When the phase's writes, and the waits for their copies, had finished."""

    def update_status(self, **values: Any) -> None:
        """Add to the status, and commit it before returning."""

    def record_new(self, chain: Iterable[Certificate]) -> None:
        """A controller has issued this in place of the plan's new certificate."""

    def report(self, progress: str) -> None:
        """Show the step's progress. If the step times out, this is given as the reason."""

    def audit(self, action: str, **detail: Any) -> None:
        """Record a write to the step's object. The same entry twice is recorded once."""

    def require_confirmation(self, reason: str, message: str, about: object = "") -> None:
        """Raises NeedsConfirmation, unless this very message was confirmed `about` the same."""

    def seconds_since(self, name: str) -> float:
        """Since the step's first call with this name, whose time is kept in the status."""

    def extend_deadline(self) -> None:
        """Count the timeout from now."""


class Action(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One step of a plan. It is stored unencrypted, and is safe to perform twice."""

    kind: ClassVar[str]  # its name in the database and the API
    role: ClassVar[str] = "write"  # or "restart", or "wait" for one that changes nothing

    obj: ClusterObject = field(name="place")

    def describe(self) -> str:
        raise NotImplementedError

    def needs(self) -> Iterable[Permission]:
        """The RBAC permissions that the step needs."""
        return ()

    def effects(self) -> Iterable[Effect]:
        """What is so once the step is done. The verifier knows nothing else about it."""
        return ()

    def dry_run(self, client: "Client", contents: Contents) -> None:
        """Try it with the API server's dry run."""

    def locks(self) -> Iterable[ClusterObject]:
        """The objects that no other rotation may write while this one is under way."""
        return ()

    def recheck(self, client: "Client") -> None:
        """Before the rotation's first write: raise NothingWritten if the plan is out of date."""

    def observe(self, run: Run) -> Status:
        """What to put in the status before the first write of the step's phase."""
        return {}

    def perform(self, run: Run) -> bool:
        """Do a little and return at once: True when finished, False to be called again.

        Raise StepFailed to roll back, or NeedsConfirmation to wait for a user. An unreachable
        cluster or a conflict is retried until the rotation's timeout. A step that cannot do its
        work says so under "left" in its status.
        """
        raise NotImplementedError

    def may_have_changed(self, status: Status) -> bool:
        """Whether the step, once begun, may have changed something in the cluster."""
        return bool(status.get("sent")) if self.kind in ("write", "create") else self.role != "wait"

    def audit_unanswered(self, run: Run) -> None:
        """The step is given up: audit a write that was sent, and whose reply never came."""

    def reverse(self, status: Status) -> "Action | None":
        """The step that undoes this one, if it can be undone."""
        return None


class PlannedStep(NamedTuple):
    action: Action
    phase: int  # from 1
    batch: int  # steps with the same number run together, after all with a lower one
    wave: int = 0  # of a restart, from 1, which is the canary
