"""The flags that name a role and its scope, shared by `user` and `token`."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from certdash.accounts.roles import Right

SCOPE_FLAGS = {
    "--cluster": "only this cluster; repeatable (default: every cluster)",
    "--namespace": "only this namespace, or a prefix such as 'team-*'; repeatable (default: all)",
}


def add_right_flags(parser: argparse.ArgumentParser, roles: Sequence[str]) -> None:
    parser.add_argument("--role", choices=roles, default="viewer", help="default: viewer")
    for flag, summary in SCOPE_FLAGS.items():
        parser.add_argument(flag, action="append", default=[], metavar="NAME", help=summary)


def right_from(args: argparse.Namespace) -> "Right":
    from certdash.accounts.roles import Role, parse_right

    return parse_right(Role[args.role.upper()], args.cluster, args.namespace)
