"""Mark a private key as compromised, and see where it is.

examples:
  certdash key mark leaked.crt --reason "pushed to a public repository"
  certdash key mark 'SHA256 Fingerprint=9F:86:D0:...'
  certdash key show leaked.crt
  certdash key list
  certdash key unmark leaked.crt
"""

import argparse
import os
import shlex
from typing import TYPE_CHECKING

from certdash.cli.commands.rotate import read_file
from certdash.cli.options import add_action
from certdash.cli.terminal import safe, say
from certdash.errors import CertdashError, Exit
from certdash.pki.fingerprints import parse_fingerprint
from certdash.rotation import goals
from certdash.text import listed

if TYPE_CHECKING:
    from certdash.accounts.access import Access
    from certdash.inventory.models import CompromisedKey

FLAGS = {"reissue": "--reissue", "new-ca": "--new-ca", "renewal": "--renew", "restart": "--restart"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in (
        ("mark", "make the key a critical finding, and refuse any rotation that brings it back"),
        ("show", "list its copies as the server last saw them, and what to revoke"),
        ("unmark", "remove a mistaken mark"),
    ):
        action = add_action(actions, name, summary, __doc__)
        meaning = "a certificate or key file (- for standard input), or the fingerprint of either"
        action.add_argument("key", metavar="FILE_OR_FINGERPRINT", help=meaning)
        if name == "mark":
            action.add_argument("--reason", metavar="TEXT", default="", help="for the audit log")
    add_action(actions, "list", "show every marked key", __doc__)


def value_of(given: str) -> bytes:
    if given == "-" or os.path.exists(given):  # noqa: PTH110 (Path raises on a long name)
        return read_file(given)
    if parse_fingerprint(given) or "-----BEGIN" in given:
        return os.fsencode(given)
    raise CertdashError("That is neither a file nor a SHA-256 fingerprint of 64 hex digits.")


def run(args: argparse.Namespace) -> int:
    value = b"" if args.action == "list" else value_of(args.key)
    from certdash.runtime.db.connection import open_database

    open_database()
    from certdash.accounts.access import Access
    from certdash.accounts.audit import shell_actor
    from certdash.inventory import compromised

    access = Access.unrestricted(shell_actor())
    if args.action == "list":
        for each in compromised.visible_marks(access).order_by("pk"):
            when = f"{each.marked_at:%Y-%m-%d}"
            print(each.fingerprint, when, each.marked_by, safe(each.reason), sep="\t")
    elif args.action == "mark":
        mark, _ = compromised.mark(access, value, args.reason)
        compromised.evaluate_clusters(in_worker=False)
        show(mark, access)
    elif not (found := compromised.mark_of(value)):
        raise CertdashError("That key is not marked; `certdash key list` shows those that are.")
    elif args.action == "show":
        show(found, access)
    else:
        compromised.unmark(access, found)
        compromised.evaluate_clusters(in_worker=False)
        say(f"Key {found.fingerprint} is no longer marked.")
    return Exit.OK


def show(mark: "CompromisedKey", access: "Access") -> None:
    from certdash.inventory.queries.keys import copies_of
    from certdash.inventory.queries.revocations import revocations
    from certdash.rotation.key_replacement import proposals

    say(f"Key {mark.fingerprint} is marked as compromised.", "critical")
    copies = copies_of(mark.fingerprint, access)
    say()
    say("Where it is:" if copies else "No stored scan has it; `certdash scan` looks for it now.")
    for copy in copies:
        say(f"  {copy.cluster}: {copy.ref} ({copy.key}): {copy.description}")
        if copy.users:
            pods = f" (pods {listed(copy.pods, 5)})" if copy.pods else ""
            say(f"    used by {listed(map(str, copy.users), 5)}{pods}")
    if to_revoke := revocations(mark, access):
        print("\nWhat to revoke:")
    for each in to_revoke:
        certificate = each.certificate
        say(f"  {certificate.label}: serial {certificate.serial}, issuer {certificate.issuer}")
        say(f"    {each.where}")
    contexts = list(dict.fromkeys(c.cluster.context or c.cluster.name for c in copies))
    if plans := proposals(copies, access):
        print("\nTo replace it:")
    for cluster, goal in plans:
        say(f"  {command_for(goal, cluster.context or cluster.name, contexts)}")


def command_for(
    goal: goals.Replace | goals.EditTrust | goals.RestartStale, context: str, contexts: list[str]
) -> str:
    ref, used = goal.ref, [context]
    words = ["certdash", "rotate", f"{ref.namespace}/{ref.kind.lower()}/{ref.name}"]
    words += ["--data-key", goal.key]
    if isinstance(goal, goals.EditTrust):
        words += (f"--remove-ca={each}" for each in goal.remove)
    else:
        words.append(FLAGS[goal.method])
    if isinstance(goal, goals.Replace) and goal.copies:
        words.append("--copies")
        used += contexts
    return shlex.join([*words, *(f"--context={each}" for each in dict.fromkeys(used))])
