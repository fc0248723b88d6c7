"""The side menu. Higher apps appear in it by URL name alone."""

from dataclasses import dataclass

from django.urls import reverse

from certdash.accounts.access import Access


@dataclass(frozen=True)
class MenuEntry:
    label: str
    url_name: str
    needs: str = ""  # a property of Access


@dataclass(frozen=True)
class MenuLink:
    label: str
    url: str
    current: bool


INVENTORY_DETAILS = ("/certificates/", "/locations/", "/workload/")
MENU = {
    "Certificates": [
        MenuEntry("Overview", "inventory:overview"),
        MenuEntry("Inventory", "inventory:list"),
        MenuEntry("Findings", "inventory:findings"),
        MenuEntry("Time travel", "inventory:time_travel"),
    ],
    "Operate": [
        MenuEntry("Rotations", "rotation:list"),
        MenuEntry("New certificates", "rotation:create", needs="can_operate"),
        MenuEntry("Alerts", "alerts:outbox"),
        MenuEntry("Clusters", "clusters:list"),
    ],
    "Settings": [
        MenuEntry("Alert routes", "alerts:routes", needs="is_admin"),
        MenuEntry("Policies", "alerts:policies"),
        MenuEntry("People", "people", needs="is_admin"),
        MenuEntry("API tokens", "tokens"),
        MenuEntry("Audit log", "audit", needs="can_administer"),
    ],
}


def menu(path: str, access: Access) -> list[tuple[str, list[MenuLink]]]:
    """The groups of links; the current one is the longest URL that `path` starts with."""
    if path.startswith(INVENTORY_DETAILS):
        path = reverse("inventory:list")
    groups = {title: _offered(entries, access) for title, entries in MENU.items()}
    urls = [url for links in groups.values() for _, url in links]
    above = [url for url in urls if url == path or (url != "/" and path.startswith(url))]
    current = max(above, key=len, default="")
    return [
        (title, [MenuLink(label, url, url == current) for label, url in links])
        for title, links in groups.items()
        if links
    ]


def _offered(entries: list[MenuEntry], access: Access) -> list[tuple[str, str]]:
    allowed = (entry for entry in entries if not entry.needs or getattr(access, entry.needs))
    return [(entry.label, reverse(entry.url_name)) for entry in allowed]
