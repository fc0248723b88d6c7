"""What the commands that run a server do first."""

import argparse
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from certdash.cli.options import add_cluster_options, targets
from certdash.discovery.names import NAMESPACE_NAME
from certdash.errors import UsageError
from certdash.runtime.logs import logs_as_json
from certdash.runtime.processes.web import DEFAULT_BIND, listen, local_url

logger = logging.getLogger(__name__)


def namespace_name(given: str) -> str:
    if not NAMESPACE_NAME.fullmatch(given):
        raise argparse.ArgumentTypeError(
            f"{given!r} is not a namespace name; repeat the flag for several"
        )
    return given


def add_web_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bind", metavar="HOST:PORT", default=DEFAULT_BIND, help="default: %(default)s"
    )
    add_cluster_options(parser)
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument(
        "--namespace",
        metavar="N",
        action="append",
        type=namespace_name,
        help="scan only this namespace; repeat it for several; later starts remember it",
    )
    scope.add_argument(
        "--all-namespaces",
        action="store_const",
        const=[],
        dest="namespace",
        help="scan all namespaces again, after an earlier --namespace",
    )
    group = parser.add_argument_group("configuration")
    group.add_argument(
        "--apply",
        metavar="FILE",
        action="append",
        help="apply this file first, as 'certdash apply' does; repeatable",
    )
    group.add_argument("--prune", action="store_true", help="with --apply, also prune")


def add_migrate_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-migrate",
        action="store_true",
        help="do not migrate the database; it must be up to date",
    )


def start_django(args: argparse.Namespace) -> None:
    from django.apps import apps
    from django.db import Error as DatabaseError

    from certdash.runtime.db.connection import open_database, release_connection, setup_django

    if args.no_migrate and apps.ready:  # in a fork of `serve`, which has done all this
        return None
    setup_django()
    from certdash.runtime.encryption import check_keys
    from certdash.runtime.processes.health import refuse_unusable_queue

    refuse_unusable_queue()
    if not args.no_migrate:
        return open_database()

    # Such a process waits for its database, and its jobs check the keys that they use.
    with suppress(DatabaseError):
        check_keys()
    return release_connection()


def names_a_cluster(args: argparse.Namespace) -> bool:
    return bool(args.kubeconfig or args.context or args.in_cluster)


def prepare_web(args: argparse.Namespace) -> socket.socket:
    """Take the port, then migrate."""
    from certdash.runtime.db.connection import open_database, setup_django
    from certdash.runtime.processes.forking import run_apart

    if args.prune and not args.apply:
        raise UsageError("--prune needs --apply FILE.")
    listener = listen(args.bind)
    if not os.environ.get("CERTDASH_URL"):
        os.environ["CERTDASH_URL"] = local_url(listener)
    setup_django()
    run_apart("migrate", open_database)  # else the migrations would stay in memory for good
    from certdash.runtime.processes.health import refuse_unusable_queue

    refuse_unusable_queue()
    return listener


def register_clusters(args: argparse.Namespace) -> None:
    from certdash.inventory.registry import adopt

    for target in targets(args):
        cluster = adopt(target, args.namespace)
        logger.info("Scanning cluster %s at %s.", cluster.name, cluster.server)


def apply_configuration(args: argparse.Namespace) -> None:
    """After `register_clusters`, since the files may refer to those."""
    if args.apply:
        from certdash.configuration.at_start import apply_at_start

        apply_at_start(args.apply, args.prune)


def announce() -> None:
    from django.conf import settings

    from certdash.accounts.people import first_admin_link

    say: Callable[[str], None] = logger.info if logs_as_json() else print
    say(f"certdash is running at {settings.CERTDASH_URL}")
    if link := first_admin_link():
        say(f"Create the first admin with this link, which works once: {link}")
    sys.stdout.flush()
