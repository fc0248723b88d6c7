"""What the commands that run a server do first."""

import argparse
import os
import socket
import sys

from certdash.cli.options import add_cluster_options, targets
from certdash.runtime.web import DEFAULT_BIND, listen, local_url


def add_web_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bind", metavar="HOST:PORT", default=DEFAULT_BIND, help="default: %(default)s"
    )
    add_cluster_options(parser)
    parser.add_argument(
        "--namespace",
        metavar="N",
        action="append",
        default=[],
        help="scan only this namespace of the named clusters; repeatable",
    )


def add_migrate_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-migrate", action="store_true", help="expect the database to be up to date"
    )


def start_django(args: argparse.Namespace) -> None:
    from certdash.runtime.database import open_database, setup_django

    (setup_django if args.no_migrate else open_database)()


def names_a_cluster(args: argparse.Namespace) -> bool:
    return bool(args.kubeconfig or args.context or args.in_cluster)


def prepare_web(args: argparse.Namespace) -> socket.socket:
    """Take the port, then migrate."""
    from certdash.runtime.database import open_database

    listener = listen(args.bind)
    if not os.environ.get("CERTDASH_URL"):
        os.environ["CERTDASH_URL"] = local_url(listener)
    open_database()
    return listener


def register_clusters(args: argparse.Namespace) -> None:
    from certdash.inventory.clusters.registry import adopt

    for target in targets(args):
        cluster = adopt(target, args.namespace)
        print(f"Scanning cluster {cluster.name} at {cluster.server}", file=sys.stderr)


def announce() -> None:
    from django.conf import settings

    from certdash.accounts.firstrun import first_admin_link

    print(f"certdash is running at {settings.CERTDASH_URL}")
    if link := first_admin_link():
        print(f"Create the first admin with this link, which works once:\n  {link}")
    sys.stdout.flush()
