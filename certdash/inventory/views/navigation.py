"""The side menu. Higher apps appear in it by URL name alone."""

from dataclasses import dataclass

from django.urls import reverse

from certdash.accounts.access import Access


@dataclass(frozen=True)
class Entry:
    label: str
    url_name: str
    needs: str = ""  # a property of Access


@dataclass(frozen=True)
class Link:
    label: str
    url: str
    current: bool


INVENTORY_DETAILS = ("/certificates/", "/locations/", "/workload/")
MENU = {
    "Certificates": [
        Entry("Overview", "inventory:overview"),
        Entry("Inventory", "inventory:list"),
        Entry("Findings", "inventory:findings"),
        Entry("Time travel", "inventory:time_travel"),
    ],
    "Operate": [
        Entry("Rotations", "rotation:list"),
        Entry("New certificates", "rotation:create", needs="can_operate"),
        Entry("Alerts", "alerts:outbox"),
        Entry("Clusters", "clusters:list"),
    ],
    "Settings": [
        Entry("Alert routes", "alerts:routes", needs="is_admin"),
        Entry("Policies", "alerts:policies"),
        Entry("People", "people", needs="is_admin"),
        Entry("API tokens", "tokens"),
        Entry("Audit log", "audit", needs="can_administer"),
    ],
}


def menu(path: str, access: Access) -> list[tuple[str, list[Link]]]:
    """The groups of links; the one with the longest address that `path` lies under is current."""
    if path.startswith(INVENTORY_DETAILS):
        path = reverse("inventory:list")
    groups = {title: _offered(entries, access) for title, entries in MENU.items()}
    urls = [url for links in groups.values() for _, url in links]
    above = [url for url in urls if url == path or (url != "/" and path.startswith(url))]
    current = max(above, key=len, default="")
    return [
        (title, [Link(label, url, url == current) for label, url in links])
        for title, links in groups.items()
        if links
    ]


def _offered(entries: list[Entry], access: Access) -> list[tuple[str, str]]:
    allowed = (entry for entry in entries if not entry.needs or getattr(access, entry.needs))
    return [(entry.label, reverse(entry.url_name)) for entry in allowed]
