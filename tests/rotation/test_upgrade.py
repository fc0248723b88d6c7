"""A rotation that the first release stored opens whole after the later migrations."""

from django.core.management import call_command
from django.db import connection

from certdash.discovery.snapshot import Ref
from certdash.rotation.models import PlanRequest, Rotation, RotationObject, Step
from tests.fixtures.estate import add_rotation


def stored():
    return [
        list(model.objects.order_by("pk").values()) for model in (Rotation, Step, RotationObject)
    ]


def test_a_stored_rotation_outlives_the_migrations(transactional_db, estate, as_operator):
    call_command("migrate", "rotation", "0001", verbosity=0)
    try:
        assert PlanRequest._meta.db_table not in connection.introspection.table_names()
        web = Ref("Secret", "shop", "web-tls")
        add_rotation(estate, web, Ref("Deployment", "shop", "web"), "draft")
        before = stored()
    finally:
        call_command("migrate", "rotation", verbosity=0)
    assert all(before) and stored() == before
    page = as_operator.get(Rotation.objects.get().get_absolute_url())
    assert "Restart Deployment shop/web" in page.text
