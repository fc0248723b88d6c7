"""Manage the people who can sign in, or let a locked-out admin back in.

examples:
  certdash user recover admin
  certdash user add operator@example.com --role operator --cluster prod --namespace 'shop-*'
  certdash user grant operator@example.com --role viewer
  certdash user reset operator@example.com
  certdash user disable operator@example.com
  certdash user enable operator@example.com
  certdash user list
"""

import argparse
import os
import sys

from certdash.cli.options import add_action
from certdash.cli.rights import add_right_flags, right_from
from certdash.errors import Exit

ACTIONS = {
    "list": "show everyone and their roles",
    "add": "add a person, and print a link where they choose a password",
    "grant": "give a person another role",
    "reset": "lift a person's lockout, and print a link where they choose a new password",
    "recover": "like reset, but also create or enable the account and make it an admin",
    "disable": "sign a person out, and erase their password and tokens",
    "enable": "let a disabled person sign in again",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in ACTIONS.items():
        action = add_action(actions, name, summary, __doc__)
        if name != "list":
            action.add_argument("name", metavar="NAME", help="the person's user name")
        if name in ("add", "grant"):
            add_right_flags(action, ["viewer", "operator", "admin"])


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import open_database

    open_database()
    from certdash.accounts import audit, people
    from certdash.accounts.access import access_of_user

    actor = audit.shell_actor()
    match args.action:
        case "list":
            for user in people.everyone():
                roles = "; ".join(map(str, access_of_user(user).rights)) or "no role"
                print(user.username, roles if user.is_active else "disabled", sep="\t")
        case "add":
            show_link(people.password_link(actor, people.add(actor, args.name, right_from(args))))
        case "grant":
            people.grant(actor, right_from(args), user=people.named(args.name))
        case "reset":
            show_link(people.password_link(actor, people.named(args.name)))
        case "recover":
            show_link(people.recover(actor, args.name))
        case "disable":
            people.disable(actor, people.named(args.name))
        case "enable":
            people.enable(actor, people.named(args.name))
    return Exit.OK


def show_link(link: str) -> None:
    print("Choose a password at this link. It works once, for three days.", file=sys.stderr)
    if not os.environ.get("CERTDASH_URL"):
        print("CERTDASH_URL is not set, so check the link's host and port.", file=sys.stderr)
    print(link)
