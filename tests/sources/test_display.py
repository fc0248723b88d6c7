"""What the rotation pages show of large plans and bundles."""

from certdash.inventory.models import Location
from certdash.rotation.models import Step
from certdash.rotation.views.display import PhaseRows
from tests.certs import authority, issue
from tests.pages.making import bundle, pair, store


def test_a_long_phase_shows_its_failures_and_where_the_work_is():
    states = ["done"] * 1000 + ["running"] * 5 + ["pending"] * 1495
    states[2000] = "failed"
    steps = [Step(state=state) for state in states]
    folded = PhaseRows(1, "", steps)
    assert [line.number for line in folded.lines] == [*range(998, 1028), 2001]
    assert [line.folded_before for line in folded.lines if line.folded_before] == [997, 973]
    assert folded.folded_after == 499
    assert len(PhaseRows(1, "", steps, unfolded=True).lines) == 2500
    assert [line.number for line in PhaseRows(1, "", steps[995:1005]).lines] == [*range(1, 11)]


def test_a_bundle_offers_each_ca_under_it_once(db, as_operator):
    root = authority("Root", 3000)
    issuing = authority("Issuing", 700, root)
    leaves = [pair(f"a/web-{n}", issue(f"web-{n}", 90, issuing), issuing) for n in range(3)]
    store("prod", bundle("a/trust", root), pair("a/root", root), *leaves)
    trust, own, first = (Location.objects.get(name=n).pk for n in ("trust", "root", "web-0"))
    groups = as_operator.get(f"/rotations/for/{trust}/trust/").context["ca_groups"]
    assert groups == [("CN=Issuing", first, 3), ("CN=Root", own, 1)]
