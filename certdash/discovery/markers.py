"""Who manages a stored certificate: looks an object's markers up in the table of managers."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from certdash.discovery.managers import MANAGERS
from certdash.discovery.signs import CLUSTER_SCOPED, Markers, api_group
from certdash.discovery.snapshot import Owner

# By field and name: each row's place in the table, and the value that it wants. With this index an
# ordinary object costs the same however long the table grows.
SIGNS: dict[str, dict[str, list[tuple[int, str | None]]]] = defaultdict(dict)
for _rank, _manager in enumerate(MANAGERS):
    for _sign in _manager.signs:
        SIGNS[_sign.field].setdefault(_sign.name, []).append((_rank, _sign.value))
UNMARKED = [rank for rank, each in enumerate(MANAGERS) if CLUSTER_SCOPED in each.signs]
BLANK_OWNERS = [
    Owner(each.id, renews=bool(each.schedule), direct_write=each.direct_write, part=each.part)
    for each in MANAGERS
]


def identify(found: Markers) -> Owner | None:
    if not (ranks := suggested(found)):
        return None
    owners = confirmed(found, ranks)
    owner = next(owners, None)
    # cert-manager leaves its annotations behind when a Certificate is deleted.
    if owner and owner.manager == "cert-manager" and (otherwise := next(owners, None)):
        return replace(owner, otherwise=otherwise)
    return owner


def suggested(found: Markers) -> list[int]:
    ranks = [] if found.ref.namespace else [*UNMARKED]
    for field, marks in (("label", found.labels), ("annotation", found.annotations)):
        known = SIGNS[field]
        for name in marks:
            if name in known:
                ranks += [rank for rank, value in known[name] if value in (None, marks[name])]
    owners = [n for each in found.references for n in (each.kind, api_group(each), "*")]
    plain = ("name", (found.ref.name,)), ("key", found.keys), ("writer", found.managers)
    for field, names in (*plain, ("owner", owners)):
        known = SIGNS[field]
        for name in names:
            if name in known:
                ranks += [rank for rank, _ in known[name]]
    return ranks


def confirmed(found: Markers, ranks: list[int]) -> Iterator[Owner]:
    for rank in sorted(set(ranks)):
        manager = MANAGERS[rank]
        is_its_kind = not manager.kinds or found.ref.kind in manager.kinds
        if is_its_kind and (owner := manager.confirm(found, BLANK_OWNERS[rank])):
            yield owner
