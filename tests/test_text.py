import pytest

from certdash.text import and_more, count, listed, storable


def test_a_count_agrees_with_its_noun():
    assert [count(n, "pod") for n in (0, 1, 1200)] == ["0 pods", "1 pod", "1,200 pods"]


def test_and_more_takes_an_optional_noun():
    assert and_more(1200) == "and 1,200 more"
    assert [and_more(n, "pod") for n in (1, 2)] == ["and 1 more pod", "and 2 more pods"]


@pytest.mark.parametrize(
    ("items", "sentence"),
    [
        ("", ""),
        ("a", "a"),
        ("ab", "a and b"),
        ("abc", "a, b and c"),
        ("abcd", "a, b, c and 1 more"),
    ],
)
def test_a_list_is_cut_short_after_three(items, sentence):
    assert listed(iter(items)) == sentence


def test_only_what_a_database_refuses_is_spelt_out():
    assert storable("a\0b\ud800 é\n") == "a\\x00b\\ud800 é\n"
