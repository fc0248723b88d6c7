import base64
import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certdash.inventory.queries import query_hints, search
from tests.certs import issue
from tests.pages.making import listed, pair, store


def test_a_fingerprint_or_serial_in_any_usual_spelling(estate, as_viewer):
    hook = estate.hook
    sha256, serial = bytes.fromhex(hook.sha256), hook.cert.serial_number
    sha1 = hashlib.sha1(hook.der).digest()
    for spelling in [
        hook.sha256,
        hook.sha256[:8].upper(),
        f"sha256 Fingerprint={sha256.hex(':').upper()}",
        f"SHA256: {sha256.hex(':')}",
        f"\u200e{sha1.hex(' ')}",
        f"SHA1 Fingerprint={sha1.hex(':')}",
        f'pin-sha256="{base64.b64encode(bytes.fromhex(hook.parsed.key_sha256)).decode()}"',
        f"serial={serial:040X}",
        f"Serial Number: 00:{serial.to_bytes(20, 'big').hex(':')}",
        f"0x{serial:x}",
        str(serial),
    ]:
        assert listed(as_viewer, q=spelling) == ["hook.policy.svc"], spelling


@pytest.mark.parametrize("few", [100, 0], ids=["by id", "row by row"])
def test_names_hosts_and_issuers(estate, as_viewer, monkeypatch, few):
    monkeypatch.setattr(query_hints, "FEW_ROWS", few)
    for typed, expected in [
        ("LEDG", ["ledger.payments.svc"]),
        ("payments/ledger-tls", ["ledger.payments.svc"]),
        ("issuing edge/", ["api.example.com"]),
        ("CN = api.example.com", ["api.example.com"]),
        ("/CN=api.example.com", ["api.example.com"]),
        ("https://API.example.com:8443/v1?x=y", ["api.example.com"]),
        ("api.example.com:443", ["api.example.com"]),
        ("api.example.com.", ["api.example.com"]),
        ("anything.shop.example", ["*.shop.example"]),
        ("two.deep.shop.example", []),
        (estate.issuing.sha256, ["ledger.payments.svc", "*.shop.example"]),
        ("100%", []),
        ("_", []),
    ]:
        assert listed(as_viewer, q=typed) == expected, typed


def test_an_international_host_finds_its_punycode(db, as_viewer):
    store("prod", pair("a/b", issue("*.xn--bcher-kva.example")))
    assert listed(as_viewer, q="www.Bücher.example") == ["*.xn--bcher-kva.example"]


def test_search_follows_a_renewal(db, as_viewer):
    store("prod", pair("a/b", issue("before.example")))
    store("prod", pair("a/b", issue("after.example")))
    assert (listed(as_viewer, q="before"), listed(as_viewer, q="after")) == ([], ["after.example"])


def test_a_ca_that_has_no_row_is_offered_directly(estate, as_viewer):
    named = as_viewer.get("/inventory/", {"q": "corp issuing"}).context["named"]
    assert [certificate.pk for certificate in named] == [estate.issuing.sha256]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text() | st.text('0aF:=/.* -x"sha256'))
def test_any_text_gives_words_and_hex(typed):
    assert all(word and word == "".join(word.split()) for word in search.words(typed))
    assert all(int(number, 16) >= 0 for number in search.identifiers(typed))
