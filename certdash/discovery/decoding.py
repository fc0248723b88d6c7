"""Raw JSON to records. Whatever an object holds, the worst outcome is a gap that names it."""

from functools import cache
from sys import intern
from typing import Any

import msgspec
from msgspec import Raw

from certdash.discovery.objects import ApiObject, Json, text
from certdash.discovery.records import Records
from certdash.discovery.resources import SECRETS, Resource
from certdash.discovery.snapshot import Gap, Ref
from certdash.discovery.values import read_pairs_ahead
from certdash.pki.budget import Postponed
from certdash.pki.reading import Reader

Parsed = tuple[Ref, Records]
# What msgspec raises on JSON of the wrong shape, depth or encoding.
MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)


item_decoder = cache(msgspec.json.Decoder)


@cache
def page_decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(msgspec.defstruct("Page", [("items", list[shape] | None)]))


def decode_page(resource: Resource, page: bytes, reader: Reader) -> list[Parsed]:
    """Raises one of MALFORMED only if the page is not a list at all."""
    try:
        items = page_decoder(resource.shape).decode(page).items or ()
    except MALFORMED:
        each_alone = page_decoder(Raw).decode(page).items or ()
        return [decode_json(resource, item, reader) for item in each_alone]
    if resource is SECRETS:
        read_pairs_ahead(items, reader)
    return [parse(resource, item, reader) for item in items]


def decode_json(resource: Resource, document: bytes | Raw, reader: Reader) -> Parsed:
    try:
        return parse(resource, item_decoder(resource.shape).decode(document), reader)
    except MALFORMED:
        pass
    try:
        loose = without_nulls(msgspec.json.decode(bytes(document).decode(errors="replace")))
    except MALFORMED:
        return unparsed(Ref(resource.kind, "", "(unnamed)"), "its JSON cannot be decoded")
    return decode_document(resource, loose, reader)


def decode_document(resource: Resource, document: Json, reader: Reader) -> Parsed:
    try:
        item = msgspec.json.decode(msgspec.json.encode(document), type=resource.shape)
    except MALFORMED as error:
        namespace = text(document, "metadata.namespace") if resource.namespaced else ""
        ref = Ref(resource.kind, namespace, text(document, "metadata.name") or "(unnamed)")
        # With no enums among the shapes, msgspec names types and a path, never a value.
        is_mistyped = isinstance(error, msgspec.ValidationError)
        return unparsed(ref, str(error).replace("`", "") if is_mistyped else "it is not valid JSON")
    return parse(resource, item, reader)


def parse(resource: Resource, item: ApiObject, reader: Reader) -> Parsed:
    namespace = intern(item.metadata.namespace) if resource.namespaced else ""
    ref = Ref(resource.kind, namespace, item.metadata.name)
    reader.subject = ref
    try:
        return ref, resource.parse(ref, item, reader)
    except Postponed:
        raise
    except Exception as error:  # only its type is shown: its text may quote a Secret
        return unparsed(ref, f"reading it raised {type(error).__name__}")
    finally:
        reader.subject = None
        if reader.open_meter:
            reader.ledger.enter((ref.kind, namespace), ref.name, reader.open_meter)
            reader.open_meter = None


def unparsed(ref: Ref, cause: str) -> Parsed:
    reason = f"{ref} was skipped, as it is not in the expected form: {cause}."
    return ref, (Gap(ref.kind, ref.namespace, reason, ref.name),)


def without_nulls(node: Any) -> Any:
    """To Kubernetes, a null field is an absent one."""
    if isinstance(node, dict):
        return {name: without_nulls(value) for name, value in node.items() if value is not None}
    if isinstance(node, list):
        return [without_nulls(value) for value in node if value is not None]
    return node
