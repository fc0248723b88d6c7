"""Pages of a list whose length is not worth counting."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from django.http import HttpRequest

T = TypeVar("T")

PAGE_SIZE, LONG_PAGE_SIZE = 25, 200


@dataclass
class Page(Generic[T]):
    number: int
    size: int
    items: list[T]
    has_next: bool = False

    @classmethod
    def asked_for(cls, request: HttpRequest) -> "Page[T]":
        size = LONG_PAGE_SIZE if request.GET.get("rows") == "many" else PAGE_SIZE
        text = request.GET.get("page", "")
        return cls(max(int(text), 1) if text.isdecimal() and len(text) < 8 else 1, size, [])

    @property
    def wanted(self) -> slice:
        """One more than fits, which tells whether there is a next page."""
        return slice((self.number - 1) * self.size, self.number * self.size + 1)

    def fill(self, items: list[T]) -> "Page[T]":
        self.items, self.has_next = items[: self.size], len(items) > self.size
        return self
