"""Tries passwords on the parts of a keystore, within a budget of key derivation."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from certdash.pki.budget import Budget, OverBudget
from certdash.pki.keystores.entries import Obstacle

ROUNDS_PER_ATTEMPT = 200
JAVA_DEFAULT = "changeit"
# The older ciphers tell an empty password from none, and tools write either.
NO_PASSWORD = "\0"

T = TypeVar("T")


class UnknownCipher(Exception):
    pass


class Passwords:
    def __init__(self, given: Sequence[str] = (), budget: Budget | None = None) -> None:
        self._candidates = list(dict.fromkeys([*given, "", NO_PASSWORD]))
        self.budget = budget or Budget()
        self.used: list[str] = []
        self.obstacle: Obstacle = ""
        self.ran_out = False

    def find(self, attempt: Callable[[str], T | None]) -> tuple[str, T] | None:
        """The first password for which `attempt` gives anything, and what it gave."""
        for password in dict.fromkeys([*self.used, *self._candidates]):
            try:
                self.budget.spend(ROUNDS_PER_ATTEMPT)
                result = attempt(password)
            except (OverBudget, UnknownCipher) as error:
                self.ran_out |= isinstance(error, OverBudget)
                self.obstacle = "budget" if isinstance(error, OverBudget) else "cipher"
                return None
            if result:
                if password not in self.used:
                    self.used.append(password)
                return password, result
        return None
