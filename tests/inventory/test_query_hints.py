import pytest

from certdash.inventory.models import Cluster
from certdash.inventory.queries import query_hints


@pytest.mark.parametrize("dense", [1, 5000], ids=["bitmap", "list"])
@pytest.mark.parametrize("ids", [[], [9], [11, 3, 18, 19], [2, 10**17]], ids=str)
def test_a_set_of_ids_picks_just_its_rows(db, monkeypatch, dense, ids):
    monkeypatch.setattr(query_hints, "DENSE_ROWS", dense)
    stored = {*range(1, 30), 10**17}
    Cluster.objects.bulk_create(Cluster(pk=pk, name=str(pk)) for pk in stored)
    for condition in (query_hints.among(ids), query_hints.as_test(query_hints.among(ids))):
        assert set(Cluster.objects.filter(condition).values_list("pk", flat=True)) == set(ids)
