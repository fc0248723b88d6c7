"""Raw JSON to facts. Whatever an object holds, the worst outcome is a gap that names it."""

from collections.abc import Iterator
from functools import cache
from sys import intern
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from certdash.discovery.objects import ApiObject, Json, text
from certdash.discovery.records import Facts, Oddity
from certdash.discovery.resources import Resource
from certdash.discovery.snapshot import Gap, Ref
from certdash.pki.reading import Reader

T = TypeVar("T")
Digested = tuple[Ref, Facts]
# What msgspec raises on JSON of the wrong shape, depth or encoding.
MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)


class Page(Struct, Generic[T]):
    items: list[T] | None


@cache
def page_decoder(shape: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(Page[shape])  # type: ignore[valid-type]


def digest_page(resource: Resource, page: bytes, reader: Reader) -> Iterator[Digested]:
    """Raises one of MALFORMED only if the page is not a list at all."""
    try:
        items = page_decoder(resource.shape).decode(page).items or ()
    except MALFORMED:
        for item in page_decoder(Raw).decode(page).items or ():
            yield digest_json(resource, item, reader)
    else:
        for item in items:
            yield digest(resource, item, reader)


def digest_json(resource: Resource, document: bytes | Raw, reader: Reader) -> Digested:
    try:
        return digest(resource, msgspec.json.decode(document, type=resource.shape), reader)
    except MALFORMED:
        pass
    try:
        loose = without_nulls(msgspec.json.decode(bytes(document).decode(errors="replace")))
    except MALFORMED:
        return oddity(Ref(resource.kind, "", "(unnamed)"), "its JSON cannot be decoded")
    return decode_document(resource, loose, reader)


def decode_document(resource: Resource, document: Json, reader: Reader) -> Digested:
    try:
        item = msgspec.json.decode(msgspec.json.encode(document), type=resource.shape)
    except MALFORMED as error:
        namespace = text(document, "metadata.namespace") if resource.namespaced else ""
        ref = Ref(resource.kind, namespace, text(document, "metadata.name") or "(unnamed)")
        # With no enums among the shapes, msgspec names types and a path, never a value.
        is_mistyped = isinstance(error, msgspec.ValidationError)
        return oddity(ref, str(error).replace("`", "") if is_mistyped else "it is not valid JSON")
    return digest(resource, item, reader)


def digest(resource: Resource, item: ApiObject, reader: Reader) -> Digested:
    namespace = intern(item.metadata.namespace) if resource.namespaced else ""
    ref = Ref(resource.kind, namespace, item.metadata.name)
    try:
        return ref, resource.digest(ref, item, reader)
    except Exception as error:  # only its type is shown: its text may quote a Secret
        return oddity(ref, f"reading it raised {type(error).__name__}")


def oddity(ref: Ref, cause: str) -> Digested:
    reason = f"{ref} was skipped, as it is not in the expected form: {cause}."
    return ref, (Oddity(Gap(ref.kind, ref.namespace, reason, ref.name)),)


def without_nulls(node: Any) -> Any:
    """To Kubernetes, a null field is an absent one."""
    if isinstance(node, dict):
        return {name: without_nulls(value) for name, value in node.items() if value is not None}
    if isinstance(node, list):
        return [without_nulls(value) for value in node if value is not None]
    return node
