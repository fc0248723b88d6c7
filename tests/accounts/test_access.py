import itertools

import pytest
from django.core.exceptions import PermissionDenied
from hypothesis import given, settings
from hypothesis import strategies as st

from certdash.accounts.access import Access, Right, Role
from certdash.accounts.models import AuditEntry
from certdash.accounts.roles import parse_right
from certdash.errors import CertdashError

CLUSTERS = ["prod", "Prod", "prod-2"]
NAMESPACES = ["", "team", "team-a", "team-ab", "shop"]
SCOPES = list(itertools.product(CLUSTERS, NAMESPACES))

rights = st.builds(
    parse_right,
    st.sampled_from(Role),
    st.sets(st.sampled_from(CLUSTERS)),
    st.sets(st.sampled_from([*NAMESPACES[1:], "team-*", "team-a*", "t*"]), max_size=3),
)
accesses = st.builds(Access, st.just("someone"), st.lists(rights, max_size=3).map(tuple))
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def test_sql_and_python_agree_on_every_scope(db):
    AuditEntry.objects.bulk_create(AuditEntry(cluster=c, namespace=n) for c, n in SCOPES)

    @seeded
    @given(accesses, st.sampled_from(Role))
    def agree(access, role):
        rows = AuditEntry.objects.values_list("cluster", "namespace")
        allowed = {scope for scope in SCOPES if access.allows(role, *scope)}
        assert set(rows.filter(access.q(role, cluster="cluster"))) == allowed
        reached = {cluster for cluster, _ in rows.filter(access.clusters_q(role, "cluster"))}
        assert reached == {cluster for cluster, _ in allowed}

    agree()


@seeded
@given(accesses, rights)
def test_a_narrowed_access_allows_just_what_both_do(access, limit):
    narrowed, other = access.within(limit), Access("token", (limit,))
    for role, scope in itertools.product(Role, SCOPES):
        both = access.allows(role, *scope) and other.allows(role, *scope)
        assert narrowed.allows(role, *scope) == both


def test_a_role_holds_only_where_it_was_given():
    access = Access("someone", (Right(Role.VIEWER), Right(Role.OPERATOR, ("prod",), ("team-*",))))
    assert access.allows(Role.OPERATOR, "prod", "team-a")
    assert access.allows(Role.VIEWER, "test", "shop")
    assert not access.allows(Role.OPERATOR, "prod", "team")
    assert not access.allows(Role.OPERATOR, "test", "team-a")
    assert not access.allows(Role.ADMIN, "prod", "team-a")


def test_a_namespace_does_not_bring_the_clusters_own_objects():
    access = Access("someone", (Right(Role.ADMIN, (), ("shop",)),))
    assert not access.allows(Role.VIEWER, "prod", "")
    assert access.can_administer
    assert not access.is_admin


def test_a_refusal_names_only_namespaces_that_may_be_seen():
    access = Access("someone", (Right(Role.VIEWER, (), ("shop",)),))
    with pytest.raises(PermissionDenied, match="operator role in namespace shop of cluster prod"):
        access.require(Role.OPERATOR, "prod", "shop")
    with pytest.raises(PermissionDenied) as refusal:
        access.require(Role.OPERATOR, "prod", "hidden")
    assert "hidden" not in str(refusal.value)


def test_the_cache_key_follows_rights_and_not_the_person():
    shop, bank = (Right(Role.VIEWER, (), (name,)) for name in ("shop", "bank"))
    assert Access("a", (shop, bank)).cache_key == Access("b", (bank, shop)).cache_key
    assert Access("a", (shop,)).cache_key != Access("a", (bank,)).cache_key


@pytest.mark.parametrize(
    ("clusters", "namespaces"),
    [
        ([""], []),
        (["*"], []),
        (["a\nb"], []),
        ([], [" "]),
        ([], ["*"]),
        ([], ["*-prod"]),
        ([], ["Shop"]),
        ([], [f"n{number}" for number in range(201)]),
    ],
)
def test_a_doubtful_limit_is_refused_rather_than_widened(clusters, namespaces):
    with pytest.raises(CertdashError):
        parse_right(Role.VIEWER, clusters, namespaces)
