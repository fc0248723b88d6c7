"""What the list pages share: reading the page, sort and filters of a request, and rendering."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from certdash.accounts.access import access_of
from certdash.inventory.queries.filters import LocationFilter
from certdash.inventory.queries.location_rows import SORTS

T = TypeVar("T")

PAGE_SIZE, LONG_PAGE_SIZE = 25, 200


@dataclass
class Page(Generic[T]):
    """One page of a list that is too long to count."""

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


def counts_all(request: HttpRequest) -> bool:
    """Whether to read every location, which takes as long as a CSV export."""
    return request.GET.get("count") == "all"


def page_filters(request: HttpRequest) -> LocationFilter:
    """Public roots are hidden unless they, or one certificate, are asked for."""
    query = request.GET.copy()
    query["roots"] = query.get("roots") or ("show" if query.get("holds") else "hide")
    return LocationFilter(query, access=access_of(request))


def sort_of(request: HttpRequest) -> str:
    sort = request.GET.get("sort", "")
    return sort if sort.removeprefix("-") in SORTS else "expiry"


def without_blanks(query: QueryDict) -> QueryDict:
    """Without the empty fields that a form sends, and back at the first page."""
    kept = QueryDict(mutable=True)
    for name, values in query.lists():
        if name != "page" and any(values):
            kept.setlist(name, [value for value in values if value])
    return kept


def render_list(
    request: HttpRequest, template: str, context: dict[str, Any], query: QueryDict
) -> HttpResponse:
    """The whole page, or for its own filter form just the results, with the address to show."""
    if request.headers.get("HX-Target") != "results":
        response = render(request, template, context)
    else:
        response = render(request, f"{template}#results", context)
        response["HX-Replace-Url"] = f"{request.path}?{query.urlencode()}".removesuffix("?")
    response["Vary"] = "HX-Target"
    return response
