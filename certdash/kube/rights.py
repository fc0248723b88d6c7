"""The RBAC that certdash uses. The chart grants exactly this, and the clusters page checks it."""

from typing import TypedDict

from certdash.discovery.resources import Resource


class Rule(TypedDict):
    apiGroups: list[str]
    resources: list[str]
    verbs: list[str]


def rule(group: str, resources: str, verbs: str) -> Rule:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def scan_rule(resource: Resource) -> Rule:
    return rule(resource.group, resource.plural, "list watch")


ROTATION_RULES = [
    rule("", "secrets", "get create patch"),
    rule("", "configmaps", "get patch"),
    rule("apps", "deployments statefulsets daemonsets", "get patch"),
]
