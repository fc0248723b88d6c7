"""The side menu. Higher apps appear in it by URL name alone."""

from typing import Any, NamedTuple

from django.urls import reverse

from certdash.accounts.access import Access


class MenuEntry(NamedTuple):
    label: str
    url_name: str
    needs: str = ""  # a property of Access


INVENTORY_DETAILS = ("/certificates/", "/locations/", "/workload/")
MENU = {
    "Certificates": [
        MenuEntry("Overview", "inventory:overview"),
        MenuEntry("Inventory", "inventory:list"),
        MenuEntry("Findings", "inventory:findings"),
        MenuEntry("Time travel", "inventory:time_travel"),
        MenuEntry("Report", "reports:report"),
    ],
    "Operate": [
        MenuEntry("Rotations", "rotation:list"),
        MenuEntry("New certificates", "rotation:create", needs="can_operate"),
        MenuEntry("Compromised keys", "rotation:keys"),
        MenuEntry("Alerts", "alerts:outbox"),
        MenuEntry("Clusters", "clusters:list"),
    ],
    "Settings": [
        MenuEntry("Alert routes", "alerts:routes", needs="is_admin"),
        MenuEntry("Other endpoints", "inventory:endpoints", needs="is_admin"),
        MenuEntry("Git repositories", "rotation:repositories", needs="is_admin"),
        MenuEntry("Policies", "alerts:policies"),
        MenuEntry("People", "people", needs="is_admin"),
        MenuEntry("API tokens", "tokens"),
        MenuEntry("Retention", "retention:settings", needs="is_admin"),
        MenuEntry("Audit log", "audit", needs="can_administer"),
    ],
}


def menu(path: str, access: Access) -> dict[str, Any]:
    """The groups of links, and the current link: the longest URL that `path` starts with."""
    if path.startswith(INVENTORY_DETAILS):
        path = reverse("inventory:list")
    groups = {
        title: {
            e.label: reverse(e.url_name) for e in entries if not e.needs or getattr(access, e.needs)
        }
        for title, entries in MENU.items()
    }
    urls = [url for links in groups.values() for url in links.values()]
    above = [url for url in urls if url == path or (url != "/" and path.startswith(url))]
    return {"groups": groups, "current": max(above, key=len, default="")}
