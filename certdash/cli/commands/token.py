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
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    new = add_action(actions, "create", "print a new token; it is not shown again", __doc__)
    new.add_argument("name", metavar="NAME", help="a name that says what will use the token")
    new.add_argument(
        "--purpose",
        choices=["api", "metrics", "calendar"],
        default="api",
        help="what the token may read (default: api, which includes /metrics)",
    )
    add_right_flags(new, ["viewer", "operator"])
    new.add_argument("--days", type=int, default=90, help="days until it expires (default: 90)")
    new.add_argument(
        "--owner", metavar="NAME", help="act as this person, within their roles (default: no owner)"
    )
    new.set_defaults(action=create)
    add_action(actions, "list", "show every token", __doc__).set_defaults(action=list_tokens)
    old = add_action(actions, "revoke", "delete a token, so that it stops working", __doc__)
    old.add_argument("id", metavar="ID", type=int, help="as 'certdash token list' shows it")
    old.set_defaults(action=revoke)


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import open_database

    open_database()
    args.action(args)
    return Exit.OK


def create(args: argparse.Namespace) -> None:
    from certdash.accounts import audit, people, tokens

    secret = tokens.issue(
        audit.shell_actor(),
        args.name,
        right_from(args),
        owner=None if args.owner is None else people.named(args.owner),
        purpose=args.purpose,
        days=args.days,
    )
    print("Copy this token now: it is not shown again.", file=sys.stderr)
    print(secret)


def list_tokens(args: argparse.Namespace) -> None:
    from certdash.accounts.models import Token

    for token in Token.objects.select_related("owner").order_by("pk"):
        end = f"{'expired' if token.is_expired else 'expires'} {token.expires_at:%Y-%m-%d}"
        print(token.pk, token.name, token.purpose, token.right, token.owner or "-", end, sep="\t")


def revoke(args: argparse.Namespace) -> None:
    from certdash.accounts import audit, tokens
    from certdash.accounts.models import Token

    token = Token.objects.filter(pk=args.id).first()
    if token is None:
        raise CertdashError(f"No token has the id {args.id}; see 'certdash token list'.")
    tokens.revoke(audit.shell_actor(), token)
