import pytest

from certdash.discovery import names
from certdash.discovery.resources import api_path, path_of
from certdash.discovery.snapshot import Ref
from certdash.errors import UsageError


@pytest.mark.parametrize(
    ("check", "valid", "invalid"),
    [
        (names.check_namespace, ["a", "0-a", "a" * 63], ["A", "a.b", "-a", "a-", "a" * 64]),
        (names.check_name, ["a.b-c", "a" * 253], ["a..b", "a.-b", "a_b", "a" * 254]),
        (names.check_key, ["tls.crt", ".A_b-", "a" * 253], [".", "..", "..a", "a" * 254]),
    ],
)
def test_names_are_checked_as_kubernetes_checks_them(check, valid, invalid):
    assert [check(text) for text in valid] == valid
    for text in (*invalid, "", "a\n", "a/b", "a\0"):
        with pytest.raises(UsageError, match="is not a valid"):
            check(text)


@pytest.mark.parametrize(
    ("patterns", "matched"),
    [
        ([], ["", "shop", "shop-eu"]),
        (["*"], ["shop", "shop-eu"]),
        (["shop"], ["shop"]),
        (["pay", "shop-??"], ["shop-eu"]),
        (["Shop"], []),
    ],
)
def test_only_no_pattern_at_all_covers_cluster_scoped_objects(patterns, matched):
    assert [n for n in ("", "shop", "shop-eu") if names.namespace_matches(n, patterns)] == matched


def test_a_roles_pattern_is_open_only_at_its_end():
    patterns = ["shop", "shop-*", "*", "*-eu", "s*p", "sho?", "shop-"]
    assert list(filter(names.NAMESPACE_OR_PREFIX.fullmatch, patterns)) == ["shop", "shop-*"]


def test_api_paths():
    assert api_path("apps") == "/apis/apps"
    assert api_path("", "v1", "pods") == "/api/v1/pods"
    assert path_of(Ref("Job", "shop", "web")) == "/apis/batch/v1/namespaces/shop/jobs/web"
    assert path_of(Ref("Namespace", "ignored", "shop")) == "/api/v1/namespaces/shop"


def test_a_name_stays_one_segment_of_its_path():
    assert path_of(Ref("Secret", "a/b", "c?d")) == "/api/v1/namespaces/a%2Fb/secrets/c%3Fd"
