"""The kinds of step. A new one is a subclass of Action and a line in ACTIONS."""

import msgspec

from certdash.rotation.actions.base import Action
from certdash.rotation.actions.ca_bundles import AddCa, AwaitCopies, KeepCa, RemoveCa
from certdash.rotation.actions.ca_renewals import AwaitMirrors, RenewCa, RenewUnderCa
from certdash.rotation.actions.certificates import (
    CommitCertificate,
    CreateCertificate,
    DeleteCertificate,
)
from certdash.rotation.actions.commits import Commit
from certdash.rotation.actions.copies import AwaitAnchorsInPods, AwaitChangedCopies
from certdash.rotation.actions.hand_over import AwaitIssuance, Release, TakeBack
from certdash.rotation.actions.jobs import AwaitJobs
from certdash.rotation.actions.renewals import RenewWithCertManager, RenewWithExternalSecrets
from certdash.rotation.actions.repoints import Repoint
from certdash.rotation.actions.restarts import Restart, SkipRestart
from certdash.rotation.actions.waits import AwaitRenewal, Pause, Settle, Verify
from certdash.rotation.actions.writes import Create, Delete, Write

ACTIONS: list[type[Action]] = [
    Write,
    Commit,
    Create,
    Delete,
    Restart,
    Repoint,
    SkipRestart,
    AwaitJobs,
    Settle,
    Pause,
    AwaitRenewal,
    Verify,
    RenewWithCertManager,
    RenewWithExternalSecrets,
    RenewCa,
    RenewUnderCa,
    KeepCa,
    AddCa,
    RemoveCa,
    AwaitCopies,
    AwaitChangedCopies,
    AwaitAnchorsInPods,
    AwaitMirrors,
    Release,
    CreateCertificate,
    CommitCertificate,
    AwaitIssuance,
    DeleteCertificate,
    TakeBack,
]


def decode_action(kind: str, spec: str) -> Action:
    shape = next(action for action in ACTIONS if action.kind == kind)
    return msgspec.json.decode(spec, type=shape)
