"""Print this installation's settings as a file for 'certdash apply', without credentials.

examples:
  certdash export > certdash.yaml
  certdash export --schema > configuration.schema.json
"""

import argparse
import json
import sys

from certdash.errors import Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--schema", action="store_true", help="print the format's JSON Schema")


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import open_database, setup_django

    if args.schema:
        setup_django()
        from certdash.configuration.schema import published_schema

        print(json.dumps(published_schema(), indent=2))
    else:
        open_database()
        from certdash.configuration.exporting import export

        sys.stdout.buffer.write(export().encode())  # YAML is UTF-8 in any locale
    return Exit.OK
