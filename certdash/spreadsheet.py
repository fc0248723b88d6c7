"""CSV that a spreadsheet shows as text, whatever a certificate or a cluster put in it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

FORMULA_START = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
# Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
FORMULA_AFTER_SEMICOLON = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[=+\-@])')
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def csv_lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """One string for each row. Numbers stay numbers, and None is an empty cell."""
    line = io.StringIO()
    writer = csv.writer(line)
    for row in rows:
        line.seek(0)
        line.truncate()
        writer.writerow([cell(value) for value in row])
        yield line.getvalue()


def cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    return inert(str(value))


@lru_cache(maxsize=2048)  # most cells repeat from row to row
def inert(text: str) -> str:
    text = CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    text = FORMULA_AFTER_SEMICOLON.sub("'", text)
    return f"'{text}" if FORMULA_START.match(text) else text
