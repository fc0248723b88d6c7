"""Create, list and revoke tokens for the API, /metrics and the calendar feed.

examples:
  certdash token create prometheus --purpose metrics --days 365
  certdash token create pipeline --role operator --cluster prod --namespace shop
  certdash token list
  certdash token revoke 1
"""

import argparse
import sys

from certdash.cli.options import add_action
from certdash.cli.rights import add_right_flags, right_from
from certdash.errors import CertdashError, Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    new = add_action(actions, "create", "print a new token; it is not shown again", __doc__)
    new.add_argument("name", metavar="NAME", help="a name that says what will use the token")
    new.add_argument(
        "--purpose",
        choices=["api", "metrics", "calendar"],
        default="api",
        help="what the token may read (default: api, which includes /metrics)",
    )
    add_right_flags(new, ["viewer", "operator", "admin"])
    new.add_argument("--days", type=int, default=90, help="days until it expires (default: 90)")
    new.add_argument(
        "--owner", metavar="NAME", help="act as this person, within their roles (default: no owner)"
    )
    add_action(actions, "list", "show every token", __doc__)
    old = add_action(actions, "revoke", "delete a token, so that it stops working", __doc__)
    old.add_argument("id", metavar="ID", type=int, help="as 'certdash token list' shows it")


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import open_database

    open_database()
    from certdash.accounts import audit, people, tokens
    from certdash.accounts.models import Token

    actor = audit.shell_actor()
    match args.action:
        case "create":
            right = right_from(args)
            owner = None if args.owner is None else people.named(args.owner)
            secret = tokens.issue(
                actor, args.name, right, owner=owner, purpose=args.purpose, days=args.days
            )
            print("Copy this token now: it is not shown again.", file=sys.stderr)
            print(secret)
        case "list":
            for each in Token.objects.select_related("owner").order_by("pk"):
                end = f"{'expired' if each.is_expired else 'expires'} {each.expires_at:%Y-%m-%d}"
                columns = (each.pk, each.name, each.purpose, each.right, each.owner or "-", end)
                print(*columns, sep="\t")
        case "revoke":
            if not (token := Token.objects.filter(pk=args.id).first()):
                raise CertdashError(f"No token has the id {args.id}; see 'certdash token list'.")
            tokens.revoke(actor, token)
    return Exit.OK
