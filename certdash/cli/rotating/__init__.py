"""What the rotation commands share. The modules in here need `open_rotations` to have run."""

import argparse
import datetime as dt

from certdash.runtime.db import connection


def open_rotations() -> None:
    connection.open_database()
    from certdash.rotation.jobs import erase_keys

    # With no server running, nothing else would.
    erase_keys(dt.datetime.now(dt.UTC))


def rotation_id(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 18):
        raise argparse.ArgumentTypeError(f"{text!r} is not the number of a rotation")
    return int(text)
