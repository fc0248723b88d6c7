"""Patches an object, and leaves each field with the field manager that owned it.

Whoever changes a field becomes its only owner, and the former owner's next server-side apply then
fails with a conflict. No single request can change a field for another manager, so there are two.
The first also records the former owners in managedFields, and the second gives the fields back.
The record is on the object, so after a kill any later patch finishes the job.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from certdash.discovery.changes import DATA_FIELDS, RECORDS, WRITTEN, written_field
from certdash.kube.errors import Conflict, Forbidden, KubeError, NotFound
from certdash.rotation.actions.objects import Json, unless_changed

if TYPE_CHECKING:
    from certdash.kube.client import Client

MANAGER = "certdash"
# The records are fields of the manager RECORDS, named like annotations. Real annotations would be
# drift to Terraform, and a new generation of a Deployment.
ANNOTATIONS = ("f:metadata", "f:annotations")
BORROWED = "f:certdash.io/borrowed "
MAX_ATTEMPTS = 5

FieldPath = tuple[str, ...]


def patch(
    client: "Client",
    path: str,
    found: Json,
    body: Json,
    *,
    style: Literal["merge", "strategic"] = "merge",
    dry_run: bool = False,
    manager: str = MANAGER,
) -> None:
    """`found` is the object as just read. A field that nobody owned goes to `manager`."""
    entries = given_back(found)
    if owners := owners_of(entries, body, manager):
        record = BORROWED + msgspec.json.encode([manager, owners]).decode()
        entries = with_fields(entries, records_entry(found), {(*ANNOTATIONS, record)})
    if entries != entries_of(found):
        body = body | {"metadata": body.get("metadata", {}) | metadata_with(found, entries)}
    written = client.patch(path, body, style=style, dry_run=dry_run, field_manager=manager)
    if not dry_run:
        # The write has happened, and an error from here would say that it has not.
        with suppress(KubeError):
            give_back(client, path, written)


def give_back(client: "Client", path: str, found: Json | None) -> None:
    """Finishes a patch that was interrupted. It sends nothing if there is none."""

    def attempt(current: Json) -> None:
        if (entries := given_back(current)) != entries_of(current):
            client.patch(path, {"metadata": metadata_with(current, entries)})

    if found:
        try:
            attempt(found)
        except Conflict:
            retry_on_conflict(client, path, attempt)


def reinstate(client: "Client", path: str, found: Json, owners: list[Json], leaving: str) -> None:
    """After a forced apply by the managers whose names begin with `leaving`."""
    entries = [e for e in given_back(found) if not e.get("manager", "").startswith(leaving)]
    for owner in owners:
        entries = with_fields(entries, owner, fields_of(owner))
    # The API server ignores an empty list.
    client.patch(path, {"metadata": metadata_with(found, entries or [{}])})


def retry_on_conflict(client: "Client", path: str, attempt: Callable[[Json], None]) -> None:
    for attempts_left in reversed(range(MAX_ATTEMPTS)):
        try:
            if found := client.find(path):
                attempt(found)
            return
        except Conflict:
            if not attempts_left:
                raise
        except (NotFound, Forbidden) as error:  # it may have been deleted since the read
            if isinstance(error, Forbidden) and not client.has_lost_namespace(path):
                raise
            return


def applied_keys(found: Json) -> dict[str, set[str]]:
    """For each manager that uses server-side apply, its keys, as a scan names them."""
    applied = (entry for entry in given_back(found) if entry.get("operation") == "Apply")
    return {entry["manager"]: keys_of(fields_of(entry)) for entry in applied}


def keys_of(fields: set[FieldPath]) -> set[str]:
    keys = {f[1].removeprefix("f:") for f in fields if f[0] in DATA_FIELDS and f[1:]}
    for field in (field for field in fields if field[-1] == "f:caBundle"):
        if field[0] == "f:webhooks":
            keys.add(f"{msgspec.json.decode(field[1].removeprefix('k:'))['name']}/caBundle")
        elif field[0] == "f:spec":
            keys.add("caBundle")
    return keys


def owners_of(entries: list[Json], body: Json, manager: str) -> list[Json]:
    """The other managers' entries, cut down to the fields that the patch may change."""
    # An apply of stringData sets the data, and owns only the stringData.
    body = body | {"stringData": body.get("data", {})}
    return [
        entry | {"fieldsV1": as_tree(touched)}
        for entry in entries
        if entry.get("manager") not in (manager, RECORDS)
        if (touched := {field for field in fields_of(entry) if is_named(field, body)})
    ]


def is_named(field: FieldPath, body: Any) -> bool:
    for step in field:
        if not isinstance(body, dict):
            return True
        if step.removeprefix("f:") not in body:
            return False
        body = body[step.removeprefix("f:")]
    return not isinstance(body, dict)  # to own an empty map is not to own its keys


def given_back(found: Json) -> list[Json]:
    """The object's managedFields, as they are once every borrowed field is back."""
    entries = entries_of(found)
    for record, manager, owners in list(records_in(entries)):
        entries = without_fields(entries, {record})
        borrower = next((e for e in entries if identity(e) == (manager, "Update", "")), None)
        if borrower is None:  # someone has changed the fields since, and so owns them
            continue
        held = fields_of(borrower)
        returned = held & {as_data(field) for owner in owners for field in fields_of(owner)}
        entries = without_fields(entries, returned, borrower)
        for owner in owners:
            entries = with_fields(entries, owner, fields_of(owner) & held)
        if returned and "time" in borrower:
            entries = with_write_time(entries, found, returned, borrower["time"])
    return entries


def records_in(entries: list[Json]) -> Iterator[tuple[FieldPath, str, list[Json]]]:
    for field in (field for entry in entries for field in fields_of(entry)):
        if field[-1].startswith(BORROWED):
            with suppress(msgspec.DecodeError):
                record = field[-1].removeprefix(BORROWED)
                yield field, *msgspec.json.decode(record, type=tuple[str, list[Json]])


def with_write_time(
    entries: list[Json], found: Json, fields: set[FieldPath], at: str
) -> list[Json]:
    """A scan dates a change by its owner's entry, which no longer shows this one."""
    keys = keys_of(fields)
    if not keys:
        return entries
    own = records_entry(found) | {"time": at}
    earlier = {field for e in entries if identity(e) == identity(own) for field in fields_of(e)}
    kept = {f for f in earlier if f[-1].removeprefix(WRITTEN).rpartition(" ")[0] not in keys}
    dated = {(*ANNOTATIONS, written_field(key, at)) for key in keys}
    return with_fields([e for e in entries if identity(e) != identity(own)], own, kept | dated)


def as_data(field: FieldPath) -> FieldPath:
    return ("f:data", *field[1:]) if field[0] == "f:stringData" else field


def entries_of(found: Json) -> list[Json]:
    return found["metadata"].get("managedFields") or []


def metadata_with(found: Json, entries: list[Json]) -> Json:
    return unless_changed(found)["metadata"] | {"managedFields": entries}


def records_entry(found: Json) -> Json:
    entry = {"manager": RECORDS, "operation": "Update", "fieldsType": "FieldsV1"}
    return entry | {"apiVersion": found["apiVersion"]}


def identity(entry: Json) -> tuple[str, str, str]:
    return entry.get("manager", ""), entry.get("operation", ""), entry.get("subresource", "")


def with_fields(entries: list[Json], owner: Json, fields: set[FieldPath]) -> list[Json]:
    """The API server drops an entry that loses its last field, so it may have to be made again."""
    if not fields:
        return entries
    old = next((entry for entry in entries if identity(entry) == identity(owner)), None)
    new = (old or owner) | {"fieldsV1": as_tree(fields_of(old or {}) | fields)}
    return [*(entry for entry in entries if entry is not old), new]


def without_fields(
    entries: list[Json], fields: set[FieldPath], only: Json | None = None
) -> list[Json]:
    kept = ((e, fields_of(e) - (fields if only in (None, e) else set())) for e in entries)
    return [entry | {"fieldsV1": as_tree(rest)} for entry, rest in kept if rest]


def fields_of(entry: Json) -> set[FieldPath]:
    def walk(node: Json, above: FieldPath) -> Iterator[FieldPath]:
        for name, below in node.items():
            yield from walk(below, (*above, name)) if below else [(*above, name)]

    return set(walk(entry.get("fieldsV1") or {}, ()))


def as_tree(fields: set[FieldPath]) -> Json:
    tree: Json = {}
    for field in sorted(fields):
        node = tree
        for step in field:
            node = node.setdefault(step, {})
    return tree
