import gc
import weakref

from django.template.loader import render_to_string


class Data:
    pass


def test_a_pages_data_is_freed_without_the_collector(rf):
    data = Data()
    watched = weakref.ref(data)
    gc.disable()
    try:
        render_to_string("inventory/parts/scan_problems.html", {"freshness": data}, rf.get("/"))
        del data
        assert watched() is None
    finally:
        gc.enable()
