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

from certdash.cli import options, rotating
from certdash.cli.commands.rotate import target_of
from certdash.cli.terminal import say, table
from certdash.errors import CertdashError, Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    one = parser.add_mutually_exclusive_group(required=True)
    one.add_argument("target", metavar="NAMESPACE/SECRET", nargs="?")
    one.add_argument("--list", action="store_true", help="list the open signing requests")
    one.add_argument("--show", metavar="ID", type=int, help="print a request again")
    one.add_argument("--discard", metavar="ID", type=int, help="erase a request and its key")
    rotating.add_repeated(parser, "--name", "HOST", "a name to request (default: the old names)")
    parser.add_argument(
        "--data-key", metavar="K", default="", help="the data key, if several hold certificates"
    )
    options.add_cluster_options(parser)


def run(args: argparse.Namespace) -> int:
    ref = None if args.target is None else target_of(args.target, "Secret")
    rotating.open_rotations()
    from certdash.cli.rotating.running import ACCESS
    from certdash.inventory.registry import register
    from certdash.rotation import planning
    from certdash.rotation.sources import signing

    if ref:
        cluster = register(target := options.single_target(args))
        key, old = planning.current_certificate(cluster, ref, args.data_key, ACCESS, target)
        request = signing.open_request(cluster, ref, key, old, args.name, ACCESS)
        print(request.pem, end="")
        words = ["certdash", "rotate", f"{ref.namespace}/{ref.name}", "--signed", "FILE"]
        command = shlex.join(words + (["--data-key", key] if args.data_key else []))
        kept = f"This is {request}; its key is kept until {request.expires_at:%F}."
        say(f"{kept} With the CA's answer in FILE, run: {command}", stream=sys.stderr)
    elif args.list:
        rows = []
        for each in signing.unanswered(signing.live_requests()):
            secret, names = f"{each.namespace}/{each.name}", ",".join(each.names)
            rows.append(([each.pk, each.cluster, secret, each.expires_at.date(), names], ""))
        lines = table(["ID", "CLUSTER", "SECRET", "KEY KEPT UNTIL", "NAMES"], rows)
        print("\n".join(lines) if rows else "There is no open signing request.")
    elif not (found := signing.live_requests().filter(pk=args.show or args.discard).first()):
        raise CertdashError("There is no such signing request; `certdash csr --list` lists them.")
    elif args.show:
        print(found.pem, end="")
    else:
        signing.discard(found, ACCESS)
        say(f"Signing request {args.discard} and its key are erased.")
    return Exit.OK
