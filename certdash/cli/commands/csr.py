"""Print a signing request for a Secret's next certificate, and keep its key until it is answered.

examples:
  certdash csr shop/web-tls > web.csr
  certdash csr shop/web-tls --name shop.example.com --name www.example.com > web.csr
  certdash rotate shop/web-tls --signed web.crt       days later, with the CA's answer
  certdash csr --list
  certdash csr --show 3 > web.csr
  certdash csr --discard 3
"""

import argparse
import shlex
import sys
from contextlib import closing
from typing import TYPE_CHECKING

from certdash.cli import options, rotating
from certdash.cli.commands.rotate import target_of
from certdash.cli.terminal import say, table
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError, Exit
from certdash.kube.targets import Target

if TYPE_CHECKING:
    from certdash.accounts.access import Access
    from certdash.rotation.models import SigningRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one = parser.add_mutually_exclusive_group(required=True)
    one.add_argument("target", metavar="NAMESPACE/SECRET", nargs="?")
    one.add_argument("--list", action="store_true", help="the requests that wait for an answer")
    one.add_argument("--show", metavar="ID", type=int, help="print a request again")
    one.add_argument("--discard", metavar="ID", type=int, help="erase a request and its key")
    parser.add_argument(
        "--name", metavar="HOST", action="append", default=[], help="default: the present names"
    )
    parser.add_argument("--data-key", metavar="K", default="", help="if the Secret holds several")
    options.add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    ref = None if args.target is None else target_of(args.target, "Secret")
    access = rotating.open_rotations()
    from certdash.rotation.sources import signing

    if ref:
        request = open_request(ref, options.single_target(args), args, access)
        print(request.pem, end="")
        say(next_step(request, args), stream=sys.stderr)
    elif args.list:
        show_list(signing.unanswered(signing.live_requests()))
    elif args.show is not None:
        print(numbered(args.show).pem, end="")
    else:
        signing.discard(numbered(args.discard), access)
        say(f"Signing request {args.discard} and its key are erased.")
    return Exit.OK


def open_request(
    ref: Ref, target: Target, args: argparse.Namespace, access: "Access"
) -> "SigningRequest":
    from certdash.inventory.registry import register
    from certdash.rotation import goals, planning
    from certdash.rotation.clusters.connections import Connections
    from certdash.rotation.clusters.reader import FreshReader
    from certdash.rotation.sources import signing

    cluster, goal = register(target), goals.Replace(ref, goals.Reissue())
    with closing(Connections({cluster.name: target})) as connections:
        planning.check_goal(cluster, goal, access, connections)
        reader = FreshReader(connections, access, {ref.namespace})
        loc = planning.read_context(cluster, goal, reader).find_target(ref, args.data_key)
    if loc.leaf is None:
        raise CertdashError(f"{loc} holds no certificate to model the request on.")
    return signing.open_request(cluster, ref, loc.location.key, loc.leaf, args.name, access)


def next_step(request: "SigningRequest", args: argparse.Namespace) -> str:
    words = ["certdash", "rotate", f"{request.namespace}/{request.name}", "--signed", "FILE"]
    words += ["--data-key", request.key] if args.data_key else []
    return (
        f"This is {request}; its key is kept until {request.expires_at:%Y-%m-%d}. "
        f"With the CA's answer in FILE, run: {shlex.join(words)}"
    )


def numbered(number: int) -> "SigningRequest":
    from certdash.rotation.sources import signing

    if request := signing.live_requests().filter(pk=number).first():
        return request
    raise CertdashError(f"There is no signing request {number}; `certdash csr --list` lists them.")


def show_list(requests: list["SigningRequest"]) -> None:
    rows = [
        [
            str(r.pk),
            str(r.cluster),
            f"{r.namespace}/{r.name}",
            f"{r.expires_at:%F}",
            ",".join(r.names),
        ]
        for r in requests
    ]
    if not rows:
        return say("No signing request waits for an answer.")
    headings = ["ID", "CLUSTER", "SECRET", "KEY KEPT UNTIL", "NAMES"]
    return print(*table(headings, [(row, "") for row in rows]), sep="\n")
