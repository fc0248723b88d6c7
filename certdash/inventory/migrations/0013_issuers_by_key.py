"""Links a certificate to its issuer's key, in place of each certificate that has that key."""

import hashlib
from itertools import islice

import django.db.models.deletion
from django.db import migrations, models


def ca_id(subject, key_sha256):
    name = " ".join(subject.casefold().split())
    return key_sha256 + hashlib.sha256(name.encode()).hexdigest()[:16]


def link_by_key(apps, schema_editor):
    old, new = (apps.get_model("inventory", name) for name in ("Issuance", "KeyLink"))
    columns = ("certificate__is_ca", "certificate__subject", "certificate__key_sha256")
    links = old.objects.values_list(
        "certificate", "issuer__subject", "issuer__key_sha256", *columns
    )
    rows = links.order_by().distinct().iterator()
    while batch := list(islice(rows, 2000)):
        new.objects.bulk_create(
            [
                new(
                    certificate_id=sha256,
                    issuer=ca_id(issuer, issuer_key),
                    subject=ca_id(subject, key) if is_ca else "",
                )
                for sha256, issuer, issuer_key, is_ca, subject, key in batch
            ],
            ignore_conflicts=True,
        )
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


class Migration(migrations.Migration):
    dependencies = [("inventory", "0012_deleted_and_unwatched")]

    operations = [
        migrations.CreateModel(
            name="KeyLink",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "certificate",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="issued_by",
                        to="inventory.certificate",
                    ),
                ),
                ("issuer", models.CharField(max_length=80)),
                ("subject", models.CharField(blank=True, max_length=80)),
            ],
            options={
                "db_table": "inventory_issuance_by_key",
                "indexes": [
                    models.Index(fields=["issuer"], name="issuance_by_issuer"),
                    models.Index(fields=["subject", "issuer"], name="issuance_of_ca"),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("certificate", "issuer"), name="one_issuer")
                ],
            },
        ),
        migrations.RunPython(link_by_key, migrations.RunPython.noop),
        migrations.DeleteModel(name="Issuance"),
        migrations.RenameModel("KeyLink", "Issuance"),
    ]
