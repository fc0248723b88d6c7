"""What a request may see and do. Every page, feed and API route asks here."""

import hashlib
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce, wraps
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db.models import Q
from django.http import HttpRequest, HttpResponseBase

from certdash.accounts.models import Grant, Membership
from certdash.accounts.roles import Right, Role
from certdash.discovery.names import namespace_matches

__all__ = ["Access", "Right", "Role", "access_of", "access_of_user", "admin_required"]

View = Callable[..., HttpResponseBase]


@dataclass(frozen=True)
class Access:
    """The namespace "" is the cluster itself, and its cluster-scoped objects. A right that is
    limited to namespaces does not cover it."""

    actor: str  # the person behind a session or token, as the audit log names them
    rights: tuple[Right, ...] = ()
    token_id: int | None = None

    @classmethod
    def unrestricted(cls, actor: str) -> "Access":
        """For the command line and workers, which only the cluster's RBAC limits."""
        return cls(actor, (Right(Role.ADMIN),))

    @property
    def is_admin(self) -> bool:
        return self.allows_everywhere(Role.ADMIN)

    @property
    def sees_everything(self) -> bool:
        return self.allows_everywhere(Role.VIEWER)

    @property
    def can_view(self) -> bool:
        return self.allows_somewhere(Role.VIEWER)

    @property
    def can_operate(self) -> bool:
        return self.allows_somewhere(Role.OPERATOR)

    @property
    def can_administer(self) -> bool:
        return self.allows_somewhere(Role.ADMIN)

    @property
    def cache_key(self) -> str:
        """Equal for those with the same rights."""
        return hashlib.sha256(repr(sorted(set(self.rights))).encode()).hexdigest()[:32]

    def at_least(self, role: Role) -> list[Right]:
        return [right for right in self.rights if right.role >= role]

    def allows(self, role: Role, cluster_name: str, namespace: str = "") -> bool:
        return any(right.covers(cluster_name, namespace) for right in self.at_least(role))

    def allows_everywhere(self, role: Role) -> bool:
        return any(right.is_unlimited for right in self.at_least(role))

    def allows_somewhere(self, role: Role, cluster_name: str | None = None) -> bool:
        """In at least one namespace, of this cluster or of any."""
        return any(cluster_name is None or r.reaches(cluster_name) for r in self.at_least(role))

    def require(self, role: Role, cluster_name: str, namespace: str = "") -> None:
        if self.allows(role, cluster_name, namespace):
            return
        if not self.allows(Role.VIEWER, cluster_name, namespace):
            # Naming the namespace would show it to someone who may not see it.
            raise PermissionDenied("That is outside the clusters and namespaces that you may see.")
        scope = f"namespace {namespace}" if namespace else "the whole"
        raise PermissionDenied(
            f"That needs the {role.label} role in {scope} of cluster {cluster_name}."
        )

    def require_somewhere(self, role: Role, cluster_name: str | None = None) -> None:
        if not self.allows_somewhere(role, cluster_name):
            raise PermissionDenied(f"That needs the {role.label} role.")

    def require_admin(self) -> None:
        if not self.is_admin:
            raise PermissionDenied("That needs the admin role in every cluster.")

    def q(
        self,
        role: Role = Role.VIEWER,
        cluster: str = "cluster__name",
        namespace: str | None = "namespace",
    ) -> Q:
        """The rows where this role is held. `cluster` and `namespace` name their columns."""
        parts = [right.q(cluster, namespace) for right in self.at_least(role)]
        if not all(parts):
            return Q()
        return reduce(operator.or_, parts) if parts else Q(pk__in=[])

    def clusters_q(self, role: Role = Role.VIEWER, cluster: str = "name") -> Q:
        """The clusters where this role is held in at least one namespace."""
        return self.q(role, cluster, None)

    def visible_namespaces(self, cluster_name: str | None, patterns: list[str]) -> list[str] | None:
        """The part of a policy's namespace patterns that may be shown, or None if none may.

        No cluster means every cluster, and no patterns every namespace.
        """
        rights = [r for r in self.rights if cluster_name is None or r.reaches(cluster_name)]
        if not rights:
            return None
        if not patterns or not all(right.namespaces for right in rights):
            return patterns
        own = {namespace for right in rights for namespace in right.namespaces}
        return sorted(name for name in own if namespace_matches(name, patterns)) or None

    def within(self, limit: Right) -> "Access":
        narrowed = (right.within(limit) for right in self.rights)
        return Access(self.actor, tuple(right for right in narrowed if right))


def access_of_user(user: User) -> Access:
    if not user.is_active:
        return Access(user.username)
    if user.is_superuser:
        return Access.unrestricted(user.username)
    groups = Membership.objects.filter(user=user).values("group")
    grants = Grant.objects.filter(Q(user=user) | Q(group__in=groups))
    return Access(user.username, tuple(grant.right for grant in grants))


def access_of(request: HttpRequest) -> Access:
    access: Access = request.access  # type: ignore[attr-defined]
    return access


def act_as(request: HttpRequest, access: Access) -> None:
    request.access = access  # type: ignore[attr-defined]


def admin_required(view: View) -> View:
    @wraps(view)
    def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        access_of(request).require_admin()
        return view(request, *args, **kwargs)

    return guarded
