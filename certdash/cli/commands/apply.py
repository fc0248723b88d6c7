"""Apply configuration files to this installation, wholly or not at all.

examples:
  certdash apply -f certdash.yaml --dry-run
  SLACK_URL=https://hooks.slack.com/... certdash apply -f certdash.yaml
  cat certdash.yaml | kubectl exec -i deploy/certdash -- certdash apply -f - --prune
"""

import argparse
import sys

from certdash.cli.terminal import say
from certdash.errors import Exit

STYLES = {"create": "ok", "change": "warning", "delete": "critical"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-f",
        "--file",
        metavar="FILE",
        action="append",
        required=True,
        help="a YAML or JSON file, or - for standard input; repeatable",
    )
    parser.add_argument("--dry-run", action="store_true", help="only show what would change")
    parser.add_argument(
        "--prune",
        action="store_true",
        help="delete what a configuration of the same name once declared, and no longer does",
    )


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import explain_errors, open_database

    open_database()
    from certdash.accounts.access import Access
    from certdash.accounts.audit import shell_actor
    from certdash.configuration.applying import apply
    from certdash.configuration.changes import summary
    from certdash.configuration.faults import Refusal
    from certdash.configuration.reading import Source, read

    try:
        declared, access = read(map(Source.of_file, args.file)), Access.unrestricted(shell_actor())
        with explain_errors("written"):
            changes = apply(access, declared, dry_run=args.dry_run, prune=args.prune)
    except Refusal as refusal:
        for line in ("certdash: Nothing was applied.", *refusal.faults):
            say(line, stream=sys.stderr)
        return refusal.exit_status
    for change in changes:
        heading, *details = change.lines()
        say(heading, STYLES.get(change.action, ""))
        for line in details:
            say(line)
    say(f"{summary(changes)}{' This was a dry run: nothing was stored.' * args.dry_run}", "bold")
    return Exit.OK
