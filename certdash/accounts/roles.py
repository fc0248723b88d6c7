"""Roles, and the clusters and namespaces where one holds."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.lookups import StartsWith

from certdash.discovery.names import LONGEST_NAME, NAMESPACE_OR_PREFIX, matches, namespace_matches
from certdash.errors import CertdashError

# Each name is a term in every query that its holder makes.
MOST_NAMES = 200


class Role(models.IntegerChoices):
    VIEWER = 1, "viewer"
    OPERATOR = 2, "operator"
    ADMIN = 3, "admin"


@models.TextField.register_lookup
class BeginsWith(StartsWith):
    """As `startswith`, but SQLite gets a range: its LIKE uses no index, and ignores case."""

    lookup_name = "begins_with"

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return StartsWith(self.lhs, self.rhs).as_sql(compiler, connection)

    def as_sqlite(self, compiler: Any, connection: Any) -> Any:
        column, _ = compiler.compile(self.lhs)
        return f"{column} BETWEEN %s AND %s", (self.rhs, self.rhs + chr(sys.maxunicode))


def common_namespaces(ours: Sequence[str], theirs: Sequence[str]) -> set[str]:
    return {n for n in ours if matches(n, theirs)} | {n for n in theirs if matches(n, ours)}


@dataclass(frozen=True, order=True)
class Right:
    """A role and its scope. No clusters means every cluster; no namespaces, the whole of each."""

    role: Role
    clusters: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()  # names, or prefixes such as "team-*"

    def __str__(self) -> str:
        """As the audit log stores it and the commands list it."""
        clusters = ", ".join(self.clusters) or "every cluster"
        scope = f"{', '.join(self.namespaces)} of {clusters}" if self.namespaces else clusters
        return f"{self.role.label} in {scope}"

    @property
    def is_unlimited(self) -> bool:
        return not self.clusters and not self.namespaces

    def reaches(self, cluster: str) -> bool:
        return not self.clusters or cluster in self.clusters

    def covers(self, cluster: str, namespace: str) -> bool:
        return self.reaches(cluster) and namespace_matches(namespace, self.namespaces)

    def q(self, cluster: str, namespace: str | None) -> Q:
        """`covers` in SQL, over the named columns. With no namespace column, `reaches`."""
        in_cluster = Q(**{f"{cluster}__in": self.clusters}) if self.clusters else Q()
        if namespace is None or not self.namespaces:
            return in_cluster
        in_namespace = Q(**{f"{namespace}__in": [n for n in self.namespaces if n[-1:] != "*"]})
        for pattern in self.namespaces:
            if pattern.endswith("*"):
                in_namespace |= Q(**{f"{namespace}__begins_with": pattern[:-1]})
        return in_cluster & in_namespace

    def within(self, other: "Right") -> "Right | None":
        """What both allow, or None if that is nothing."""
        clusters = set(self.clusters or other.clusters) & set(other.clusters or self.clusters)
        namespaces = common_namespaces(
            self.namespaces or other.namespaces, other.namespaces or self.namespaces
        )
        # An empty list would mean "everywhere".
        if (self.clusters and not clusters) or (self.namespaces and not namespaces):
            return None
        return Right(min(self.role, other.role), tuple(sorted(clusters)), tuple(sorted(namespaces)))


def parse_right(role: Role, clusters: Iterable[str], namespaces: Iterable[str]) -> Right:
    """A right from names as a person typed them."""
    right = Right(role, distinct(clusters, "cluster"), distinct(namespaces, "namespace"))
    for name in right.clusters:
        if "*" in name or len(name) > LONGEST_NAME or not name.isprintable():
            raise CertdashError(
                f"{name[:80]!r} is not a cluster's name; give whole names, or none for all."
            )
    for name in right.namespaces:
        if not NAMESPACE_OR_PREFIX.fullmatch(name):
            raise CertdashError(
                f"{name[:80]!r} is not a namespace; give lower-case names, prefixes such as "
                "team-*, or none for all."
            )
    return right


def distinct(typed: Iterable[str], noun: str) -> tuple[str, ...]:
    names = {name.strip() for name in typed}
    if "" in names:
        # An unset shell variable must not turn a limit into "everywhere".
        raise CertdashError(f"A {noun}'s name is empty.")
    if len(names) > MOST_NAMES:
        raise CertdashError(f"A role can name at most {MOST_NAMES} {noun}s, not {len(names)}.")
    return tuple(sorted(names))
