"""A key may be marked as compromised at any time, so every write and rollback asks again."""

from collections.abc import Iterable
from contextlib import suppress

from certdash.errors import CertdashError
from certdash.inventory.published_keys import marked_keys
from certdash.rotation.errors import NeedsConfirmation, NothingWritten, Refused
from certdash.rotation.models import Rotation, Step
from certdash.rotation.plan import COMPROMISED_KEY
from certdash.rotation.planner import leaks
from certdash.rotation.runner.lease import RunContext

GO_FORWARD = (
    "Nothing was rolled back. Fix the cause and try again, or abandon the rotation. Pods that "
    "were not restarted still hold the old key."
)


def why_not_forward(
    rotation: Rotation, steps: Iterable[Step], read: leaks.Read | None = None
) -> str:
    if not (marked := marked_keys()):
        return ""
    actions = (step.action for step in steps if not step.in_rollback)
    read = read or leaks.reader_of(rotation.decrypted_values())
    return leaks.why_refused(rotation.plan.new, actions, read, marked)


def why_not_back(rotation: Rotation, steps: Iterable[Step], read: leaks.Read | None = None) -> str:
    if not (marked := marked_keys()):
        return ""
    done = (step.action for step in steps if not step.in_rollback and step.may_have_changed)
    reverse = {(after, before) for before, after in leaks.changes_of(done)}
    key = leaks.arriving(reverse, read or leaks.reader_of(rotation.decrypted_values()), marked)
    return key and f"A rollback would bring back {key}, which is marked as compromised."


def rules_out_rollback(rotation: Rotation) -> bool:
    """For a page, and for the whole plan, however much of it has been done."""
    if not (marked := marked_keys()) or rotation.in_rollback:
        return False
    actions = (step.action for step in rotation.steps.all())
    reverse = {(after, before) for before, after in leaks.changes_of(actions)}
    with suppress(CertdashError):  # the encryption key is missing
        contents = rotation.decrypted_values()
        return bool(contents and leaks.arriving(reverse, leaks.reader_of(contents), marked))
    return False


def refuse_start(rotation: Rotation) -> None:
    if why := why_not_forward(rotation, rotation.steps.all()):
        raise Refused.because(COMPROMISED_KEY, f"{why} Plan again, with a new key.")


def refuse_rollback(rotation: Rotation) -> None:
    if rotation.encrypted_values and (why := why_not_back(rotation, rotation.steps.all())):
        raise Refused.because(COMPROMISED_KEY, f"{why} Rotate it again instead.")


def check_forward(context: RunContext) -> None:
    if why := why_not_forward(context.rotation, context.steps, context.read):
        raise NothingWritten(f"{why[:-1]} ({COMPROMISED_KEY}).")


def check_rollback(context: RunContext, phase: int) -> None:
    """For the reversal of this phase and those before it. No confirmation overrides it."""
    remaining = (step for step in context.steps if step.phase <= phase)
    if why := why_not_back(context.rotation, remaining, context.read):
        advice = "Abandon the rotation, and plan a new one."
        raise NeedsConfirmation(COMPROMISED_KEY, f"{why} {advice}")
