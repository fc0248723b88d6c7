"""Runs the module under commands/ that the first argument names.

Each has a docstring (its help, with examples), `add_arguments(parser)` and `run(args) -> int`.
"""

import argparse
import atexit
import gc
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence

from certdash.cli import commands
from certdash.errors import CertdashError, Exit

INTERRUPTED = 130
EXAMPLES = """examples:
  certdash demo     try it on a throwaway control plane
  certdash scan     what expires in the current context, and what uses it
  certdash serve    the dashboard, for the current context
  certdash rotate shop/web-tls --reissue --dry-run

Run 'certdash COMMAND --help' for a command's options and examples."""


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="certdash",
        description="Find, watch and safely rotate the certificates in Kubernetes clusters.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    modules = {m.name.replace("_", "-"): m.name for m in pkgutil.iter_modules(commands.__path__)}
    # Importing only the chosen command keeps `scan` quick to start.
    for name in [chosen] if chosen in modules else modules:
        module = importlib.import_module(f"{commands.__name__}.{modules[name]}")
        summary, _, examples = (module.__doc__ or "").partition("\n")
        command = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # or every object would be gone through once more, only to exit
    words = list(sys.argv[1:] if argv is None else argv)
    args = build_parser(words[0] if words else None).parse_args(words)
    try:
        return int(args.run(args))
    except CertdashError as error:
        print(f"certdash: {error} {error.flag_hint}".rstrip(), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.ERROR
    except Exception as error:
        from certdash.runtime.disk import full_disk
        from certdash.runtime.logs import safe_traceback

        cause = full_disk(error) or f"internal error\n{safe_traceback(error)}"
        print(f"certdash: {cause}", file=sys.stderr)
        return Exit.ERROR
