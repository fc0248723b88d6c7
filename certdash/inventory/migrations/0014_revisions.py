import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("inventory", "0013_issuers_by_key"),
    ]

    operations = [
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("slot", models.IntegerField()),
                ("number", models.BigIntegerField()),
                ("namespaces", models.JSONField(null=True)),
            ],
        ),
        migrations.AddIndex(
            model_name="finding",
            index=models.Index(
                fields=["namespace", "cluster", "resolved_at"], name="finding_by_place"
            ),
        ),
        migrations.AddField(
            model_name="revision",
            name="cluster",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="inventory.cluster",
            ),
        ),
        migrations.AddConstraint(
            model_name="revision",
            constraint=models.UniqueConstraint(fields=("cluster", "slot"), name="one_revision"),
        ),
    ]
