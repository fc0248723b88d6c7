import pytest
from django.core.management import call_command
from django.db import connection

from certdash.accounts.access import Access
from certdash.inventory.models import Certificate, Issuance
from certdash.inventory.queries import lineage
from tests.certs import authority, issue
from tests.pages.making import pair, store

ADMIN = Access.unrestricted("admin")


def links():
    return sorted(Issuance.objects.values_list("certificate", "issuer", "subject"))


@pytest.mark.django_db(transaction=True)
def test_an_earlier_releases_links_become_one_for_each_certificate():
    root = authority("Root")
    forms = [middle := authority("Middle", 900, root)]
    forms += [authority("MIDDLE", 800 + n, root, key=middle.key) for n in range(3)]
    leaf = issue("web", 20, middle)
    store("prod", pair("a/web", leaf, *forms, root))
    before = links()
    assert len(before) == 5

    call_command("migrate", "inventory", "0012", verbosity=0)
    old = [*((leaf.sha256, f.sha256) for f in forms), *((f.sha256, root.sha256) for f in forms)]
    with connection.cursor() as cursor:
        insert = "INSERT INTO inventory_issuance (certificate_id, issuer_id) VALUES (%s, %s)"
        cursor.executemany(insert, old)
    call_command("migrate", verbosity=0)

    assert links() == before
    chain = lineage.chain_of(Certificate.objects.get(pk=leaf.sha256), ADMIN)
    assert [each.pk for each in chain.above] == [middle.sha256, root.sha256]
    assert len(chain.other_issuers) == 3


def test_a_ca_with_the_same_key_and_another_name_is_not_the_issuer(db):
    ca = authority("Shop CA")
    twin, leaf = authority("Other CA", 9000, key=ca.key), issue("web", 20, ca)
    store("prod", pair("a/web", leaf), pair("a/ca", ca), pair("a/twin", twin))
    chain = lineage.chain_of(Certificate.objects.get(pk=leaf.sha256), ADMIN)
    assert ([each.pk for each in chain.above], chain.other_issuers) == ([ca.sha256], [])
