from tests.certs import issue
from tests.pages.making import deployment, pair, store


def test_consumers_order_the_findings_of_one_day_but_not_of_the_last(db, as_viewer):
    faults = {"hours": (0.2, 1), "tonight": (0.8, 3), "few": (2.2, 1), "many": (2.8, 3)}
    faults |= {"later": (3.2, 9), "broken": (-5, 1), "broken-widely": (-1, 2)}
    store(
        "prod",
        *(
            pair(f"a/{name}", issue(name, days), users=[deployment(f"a/{n}") for n in range(users)])
            for name, (days, users) in faults.items()
        ),
    )
    rows = as_viewer.get("/findings/", {"code": ["expiring", "expired"]}).context["page"].items
    assert [row.title for row in rows] == [
        *("broken-widely", "broken", "hours", "tonight", "many", "few", "later")
    ]
