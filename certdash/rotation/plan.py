"""What the planner gives back. It is stored as JSON in the clear, so it holds no key.

A new field needs a default, and a field keeps its stored name.
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import cached_property

from msgspec import Struct, field
from msgspec.structs import replace

from certdash.discovery.snapshot import Gap, Ref
from certdash.pki.certificates import Certificate, parse_certificate
from certdash.pki.chains import signed_by
from certdash.pki.reading import read_value

DEFAULT_TIMEOUT = 600  # seconds, for each step

GIT_AHEAD = "git-ahead"
# A refusal, and a wait in place of a rollback. Nobody can confirm it.
COMPROMISED_KEY = "compromised-key"
COMPROMISED_CA = "compromised-ca"
# A problem with one of these codes stops a plan until someone confirms it.
CONFIRMATIONS = {
    "name-dropped": "The new certificate lacks a name that the old one has",
    "usage-dropped": "The new certificate lacks a key usage that the old one has",
    "chain-dropped": "The new certificate comes without the intermediates that clients need",
    "published-key": "The new private key is publicly known",
    COMPROMISED_CA: "A CA whose key is compromised will still be trusted afterwards",
    "owner-will-undo": "Another tool manages the object, and will overwrite this change",
    "downtime": "A workload will have no ready pod for part of its restart",
    "will-not-roll": "A workload that certdash cannot restart will keep the old certificate",
    "stale-keystore": "A keystore that certdash cannot rewrite will keep the old certificate",
    "gitops-repoint": "A workload that is deployed from Git is pointed at a new name",
    GIT_AHEAD: "A SOPS file may hold a change that is not applied yet, and would be lost",
    "ca-in-use": "A CA is removed although certificates in the cluster depend on it",
    "trust-gap": "Some clients will reject the certificate until they get the change",
    "unknown-holder": "Something that certdash cannot update may trust only the old CA",
    "no-revocation-list": "A program that checks revocation lists has none from the new CA",
    "staging-certificate": "The new certificate is from a test CA that no client trusts",
    "partial-read": "Part of the cluster could not be read, so the plan may be incomplete",
}
# Accepting these skips a wait. They never stop a plan from starting.
OUTSIDE_CLIENTS = "outside-clients"
UNSAFE_ROLLBACK = "unsafe-rollback"
# Also a wait, where a later read sees less than the plan's did.
PARTIAL_READ = "partial-read"
ACCEPTABLE = frozenset({*CONFIRMATIONS, OUTSIDE_CLIENTS, UNSAFE_ROLLBACK})

# The values that a plan writes and overwrites, by `digest`. Encrypted wherever it is stored.
Contents = dict[str, bytes]


def digest(value: bytes) -> str:
    return hashlib.sha256(value).hexdigest()


class ClusterObject(Struct, frozen=True, order=True):
    """One object in one cluster."""

    cluster: str
    ref: Ref

    def __str__(self) -> str:
        return str(self.ref)

    def token(self) -> str:
        """Short, for lists of thousands."""
        return digest(f"{self.cluster} {self.ref}".encode())[:12]


class Problem(Struct, frozen=True, omit_defaults=True):
    code: str
    message: str
    # What the message names, where that is not the target.
    obj: ClusterObject | None = field(default=None, name="place")

    @property
    def acceptable(self) -> bool:
        return self.code in CONFIRMATIONS


class Note(Struct, frozen=True, omit_defaults=True):
    """Worth reading before confirming; it stops nothing."""

    message: str
    obj: ClusterObject | None = field(default=None, name="place")


class Verification(Struct, frozen=True, omit_defaults=True):
    """What the verifier said of the plan when it was made."""

    verified: tuple[str, ...] = ()
    unverified: tuple[Note, ...] = ()
    # Tokens, by which a later check tells what is new from what was there or was confirmed.
    violations: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    outgoing_der: tuple[bytes, ...] = ()  # whatever trusts only these rejects the new certificate
    holders: tuple[str, ...] | None = None  # tokens of what holders/ found; None without a search


class Plan(Struct, frozen=True, omit_defaults=True, dict=True):
    """Everything about a rotation but its steps."""

    title: str
    target: ClusterObject
    key: str = ""
    source: str = ""  # where the new certificate comes from, in words
    old_der: tuple[bytes, ...] = ()
    new_der: tuple[bytes, ...] = ()
    phases: tuple[str, ...] = field(default=(), name="passes")  # titles, of phase 1 onwards
    problems: tuple[Problem, ...] = ()
    notes: tuple[Note, ...] = ()
    copies: tuple[ClusterObject, ...] = ()  # other Secrets that hold the old certificate and key
    replaces_copies: bool = False
    keeps_old_ca: bool = False
    keeps_compromised_key: bool = False  # in a copy that it does not replace
    only_stale: bool = False
    hand_over: str = ""  # the cert-manager Certificate that it writes, as YAML
    reads: tuple[ClusterObject, ...] = ()  # the Secrets whose CA key signs
    outside_clients: tuple[Note, ...] = ()  # signs of clients that certdash cannot restart
    client_bundle: str = ""  # PEM: what those clients must trust meanwhile
    client_advice: str = ""  # what they need besides that bundle, or in its place
    servers: dict[str, str] = {}  # cluster -> the API server that the plan was read from
    # For telling later whether the plan is out of date; see drift.py.
    gaps: dict[str, tuple[Gap, ...]] = {}  # cluster -> what the plan's read could not list
    old_trust: tuple[str, ...] = ()
    verification: Verification | None = None  # None if it was refused first, or has no step

    @cached_property
    def old(self) -> tuple[Certificate, ...]:
        """The chain that is replaced, leaf first, or the CAs that are removed."""
        return tuple(map(parse_certificate, self.old_der))

    @cached_property
    def new(self) -> tuple[Certificate, ...]:
        return tuple(map(parse_certificate, self.new_der))

    @property
    def old_client_bundle(self) -> str:
        """`client_bundle` without the new CA."""

        def is_new(ca: Certificate) -> bool:
            is_above_new = ca in self.new or any(signed_by(each, ca) for each in self.new)
            return is_above_new and ca.sha256 not in self.old_trust

        both = read_value(self.client_bundle.encode()).certificates
        return b"".join(each.pem for each in both if not is_new(each)).decode()

    @property
    def refusals(self) -> list[Problem]:
        return [problem for problem in self.problems if not problem.acceptable]

    def seen_through(self, may_see: Callable[[ClusterObject], bool]) -> "Plan":
        """Without the names of objects that the reader may not see."""

        def is_shown(item: Problem | Note) -> bool:
            return item.obj is None or may_see(item.obj)

        hidden = "This concerns an object outside the namespaces that you may see."
        problems = (p if is_shown(p) else Problem(p.code, hidden) for p in self.problems)
        signs = (sign if is_shown(sign) else Note(hidden) for sign in self.outside_clients)
        if verification := self.verification:
            unverified = (n if is_shown(n) else Note(hidden) for n in verification.unverified)
            verification = replace(verification, unverified=tuple(dict.fromkeys(unverified)))
        return replace(
            self,
            verification=verification,
            problems=tuple(dict.fromkeys(problems)),
            notes=tuple(filter(is_shown, self.notes)),
            copies=tuple(filter(may_see, self.copies)),
            outside_clients=tuple(dict.fromkeys(signs)),
        )

    def blockers(self, accepted: Iterable[str] = ()) -> list[Problem]:
        codes = set(accepted)
        return [p for p in self.problems if not (p.acceptable and p.code in codes)]
