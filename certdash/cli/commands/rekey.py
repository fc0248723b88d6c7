"""Encrypt every stored credential and key again, under the first encryption key.

examples:
  CERTDASH_ENCRYPTION_KEYS="$NEW_KEY,$OLD_KEY" certdash rekey
"""

import argparse

from certdash.errors import Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    from certdash.runtime.db.connection import open_database

    open_database()
    from certdash.runtime.encryption import rekey

    print(f"Encrypted {rekey()} values under the first key. The other keys can now be removed.")
    return Exit.OK
