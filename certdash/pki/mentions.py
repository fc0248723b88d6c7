"""Tells a damaged PEM block from text that only mentions one: a script, template or sample."""

import re

from certdash.pki import pem

_OPENS_WITH_DATA = re.compile(rb"\s*+(?:Proc-Type:|[A-Za-z0-9+/]{48})")
_LINE_OF_DATA = re.compile(rb"[A-Za-z0-9+/]{48}")
_DATA = re.compile(rb"[A-Za-z0-9+/]++={0,2}")
_PLACEHOLDER = re.compile(rb"\{\{|\$[{(A-Za-z]|%s|<%")
_SAMPLE = re.compile(rb"\.\.\.|\xe2\x80\xa6|\n[ \t]*+(?:#|// )")
_COMMENT = re.compile(rb"(?m)^[ \t]*+#.*|\xef\xbb\xbf")


def is_damage(block: pem.Block, in_pem_file: bool) -> bool:
    """Whether a block that cannot be read is worth a report."""
    if in_pem_file and block.body and not _PLACEHOLDER.search(block.body[:48]):
        return True
    return holds_data(block)


def holds_data(block: pem.Block) -> bool:
    if block.missing == "BEGIN":
        last_lines = pem.unescape(block.body[-400:]).split()[-2:]
        return all(map(_DATA.fullmatch, last_lines)) and any(map(_LINE_OF_DATA.match, last_lines))
    if block.missing:
        start = pem.unescape(block.body[:400])
        return bool(_OPENS_WITH_DATA.match(start)) and not _SAMPLE.search(start[:100])
    body = pem.unescape(block.body)
    opens_well = _OPENS_WITH_DATA.match(body) or body.startswith((b"\n", b"\r"))
    return bool(opens_well and _LINE_OF_DATA.search(body)) and not _SAMPLE.search(body)


def is_pem_file(text: bytes, blocks: list[pem.Block]) -> bool:
    """As against a document that quotes PEM, or a script."""
    if not blocks:
        return False
    if blocks[0].missing != "BEGIN" and _is_only_comments(text[: blocks[0].start]):
        return True
    # What openssl prints has a description before each block.
    unindented = all(block.start == 0 or text[block.start - 1] in b"\r\n" for block in blocks)
    return unindented and any(map(holds_data, blocks))


def _is_only_comments(preamble: bytes) -> bool:
    marker_is_commented = b"#" in preamble.rpartition(b"\n")[2]
    return not marker_is_commented and not _COMMENT.sub(b"", preamble).strip()
