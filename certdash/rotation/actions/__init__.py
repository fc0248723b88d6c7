"""The kinds of step. A new one is a subclass of Action and a line in ACTIONS."""

import msgspec

from certdash.rotation.actions.base import Action

ACTIONS: list[type[Action]] = []


def decode_action(kind: str, facts: str) -> Action:
    shape = next(action for action in ACTIONS if action.kind == kind)
    return msgspec.json.decode(facts, type=shape)
