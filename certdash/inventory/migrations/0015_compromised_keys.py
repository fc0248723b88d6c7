import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("inventory", "0014_revisions"),
    ]

    operations = [
        migrations.CreateModel(
            name="CompromisedKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("fingerprint", models.CharField(max_length=64, unique=True)),
                ("is_key", models.BooleanField(default=False)),
                ("certificate_sha256", models.CharField(blank=True, max_length=64)),
                ("certificate_pem", models.TextField(blank=True)),
                ("reason", models.TextField(blank=True)),
                ("marked_by", models.TextField()),
                ("marked_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "db_table": "inventory_compromisedkey",
                "ordering": ["-pk"],
            },
        ),
    ]
