"""The kinds of step. A new one is a subclass of Action and a line in ACTIONS."""

import msgspec

from certdash.rotation.actions.base import Action
from certdash.rotation.actions.renewals import AskCertManager, AskExternalSecrets
from certdash.rotation.actions.restarts import Leave, Repoint, Restart
from certdash.rotation.actions.waits import AwaitRenewal, Pause, Settle, Verify
from certdash.rotation.actions.writes import Create, Delete, Write

ACTIONS: list[type[Action]] = [
    Write,
    Create,
    Delete,
    Restart,
    Repoint,
    Leave,
    Settle,
    Pause,
    AwaitRenewal,
    Verify,
    AskCertManager,
    AskExternalSecrets,
]


def decode_action(kind: str, facts: str) -> Action:
    shape = next(action for action in ACTIONS if action.kind == kind)
    return msgspec.json.decode(facts, type=shape)
