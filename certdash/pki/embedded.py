"""Finds base64 inside other text: a kubeconfig, JSON, YAML, XML or a properties file.

The text is searched and never parsed, so nothing in it can run, expand or fail to load.
"""

import re
import string
from collections.abc import Iterator

from certdash.pki import pem

_ALPHABET = (string.ascii_letters + string.digits + "+/").encode()
_MASK = bytes(0x61 if byte in _ALPHABET else 0x20 for byte in range(256))
_SHORTEST_LINE = b"a" * 60
_WIDEST_WRAP = 128
SHORTEST_RUN = 150  # the smallest private key, as PEM
_LINE = re.compile(rb"[A-Za-z0-9+/]+={0,2}")
_NEXT_LINE = re.compile(rb"\s{1,200}([A-Za-z0-9+/]++={0,2}+|={1,2})(?![\w:.=-])")


def decoded_runs(text: bytes) -> Iterator[bytes]:
    text = pem.unescape(text)
    for start, end in base64_spans(text):
        yield pem.decode_base64(text[start:end]) or b""


def base64_spans(text: bytes) -> Iterator[tuple[int, int]]:
    """Where `text` has enough base64, on one line or wrapped, to hold a certificate or key."""
    mask = text.translate(_MASK)  # searching this is much faster than a pattern
    end = 0
    while (start := mask.find(_SHORTEST_LINE, end)) >= 0:
        end = _end_of_run(text, start)
        if end - start >= SHORTEST_RUN:
            yield start, end


def _end_of_run(text: bytes, start: int) -> int:
    line = _LINE.match(text, start)
    assert line
    width, end = len(line[0]), line.end()
    while width <= _WIDEST_WRAP and text[end - 1] != 0x3D:
        following = _NEXT_LINE.match(text, end)
        if not following or len(following[1]) > width:
            break
        end = following.end()
        if len(following[1]) < width:
            break
    return end


def document_format(text: bytes) -> str:
    if b"clusters" in text and b"contexts" in text and b"-data" in text:
        return "kubeconfig"
    if text.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"["):
        return "json"
    return "yaml" if re.search(rb"(?m)^[ -]{0,80}[\w.\"'/-]{1,200}:\s", text) else "text"
