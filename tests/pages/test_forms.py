"""Saving a view, and how a scan's errors are shown."""

import json

from certdash.inventory.jobs import request_scan, scan
from certdash.inventory.models import Cluster, SavedView
from certdash.kube.errors import refusal
from tests.pages.making import text


def test_saving_a_view_under_a_used_name_asks_first(db, as_viewer):
    def save(query, **more):
        return as_viewer.post("/inventory/views/", {"name": "Mine", "query": query, **more})

    assert save("q=old").status_code == save("q=old").status_code == 302
    assert "Replace the view “Mine”?" in text(save("q=new"))
    assert "Replace the view “Mine”?" in text(save("q=new", replace="Another"))
    assert SavedView.objects.get().query == "q=old"
    save("q=new", replace="Mine")
    assert SavedView.objects.get().query == "q=new"


def test_denied_lists_are_one_line_that_links_to_the_permissions(estate, as_admin):
    def denied(kind):
        said = f'{kind} is forbidden: User "u" cannot list resource "{kind}" in API group ""'
        return str(refusal("prod", 403, json.dumps({"message": said}).encode()))

    errors = [*map(denied, ("secrets", "configmaps", "pods", "services", "jobs")), "No route."]
    Cluster.objects.filter(name="prod").update(scan_outcome="partial", scan_error="\n".join(errors))
    cluster = estate.prod.get_absolute_url()
    for path in ("/", "/inventory/", "/clusters/", cluster):
        page = as_admin.get(path)
        assert text(page).count("may not list secrets, configmaps, pods and 2 more.") == 1
        assert f'"{cluster}permissions/">See its permissions' in page.text
        assert "HTTP 403" not in page.text and "No route." in page.text


def test_a_missing_kubeconfig_names_no_flag_on_a_page(transactional_db, as_admin, tmp_path):
    cluster = Cluster.objects.create(name="prod", kubeconfig=str(tmp_path / "gone"), context="c")
    request_scan(cluster)
    scan(cluster.pk)
    page = text(as_admin.get(cluster.get_absolute_url()))
    assert "gone does not exist." in page and "--kubeconfig" not in page


def test_opening_a_forms_address_gives_a_page_and_does_nothing(db, as_admin):
    page = as_admin.get("/rotations/freeze/")
    assert page.status_code == 405 and "This address only receives a form." in page.text
    assert "has frozen" not in text(as_admin.get("/rotations/"))
