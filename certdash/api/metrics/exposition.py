"""Prometheus's text format.

A fleet has several series for each of 100,000 locations, so label sets are written once, joined
as text and compressed. prometheus_client would hold every sample and escape every label again.
"""

import datetime as dt
import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
LAST_BLOCK = b"\x03\0"

Sample = tuple[str, float]  # the output of `labels`, and a value


def escaped(text: str) -> str:
    # Looking is ten times quicker than translating, and hardly any text needs it.
    return text.translate(ESCAPES) if '"' in text or "\\" in text or "\n" in text else text


def labels(**values: str) -> str:
    """To Prometheus, an empty label and a missing one are the same."""
    return ",".join([f'{name}="{escaped(text)}"' for name, text in values.items() if text])


class Gauge(NamedTuple):
    name: str
    meaning: str
    samples: Iterable[Sample]

    @property
    def header(self) -> str:
        return f"# HELP {self.name} {self.meaning}\n# TYPE {self.name} gauge\n"

    def text(self) -> str:
        name = self.name
        return "".join([f"{name}{{{written}}} {value}\n" for written, value in self.samples])


class Moment:
    """The time of a scrape. Its answers are the same after `since`, and up to `until`."""

    def __init__(self, now: dt.datetime) -> None:
        self.now, self.since, self.until = now.timestamp(), -math.inf, math.inf

    def is_after(self, end: dt.datetime) -> bool:
        if (at := end.timestamp()) < self.now:
            self.since = max(self.since, at)
        else:
            self.until = min(self.until, at)
        return at < self.now


def deflated(text: str) -> bytes:
    """A piece of a deflate stream that depends on no other, and can be followed by any."""
    packer = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=-zlib.MAX_WBITS)
    return packer.compress(text.encode()) + packer.flush(zlib.Z_SYNC_FLUSH) if text else b""


def inflated(piece: bytes) -> bytes:
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(piece)


def as_gzip(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """One gzip member, since some clients stop after the first."""
    checksum = size = 0
    yield GZIP_HEADER
    for piece in pieces:
        text = inflated(piece)
        checksum, size = zlib.crc32(text, checksum), size + len(text)
        yield piece
    yield LAST_BLOCK + struct.pack("<II", checksum, size % 2**32)
