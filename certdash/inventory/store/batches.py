from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

BATCH = 500


def batches(values: Iterable[T]) -> Iterator[list[T]]:
    """Lists short enough for an SQL IN clause."""
    remaining = iter(values)
    while batch := list(islice(remaining, BATCH)):
        yield batch
