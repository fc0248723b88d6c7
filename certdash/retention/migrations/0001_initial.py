import django.utils.timezone
from django.db import migrations, models


def turn_on_if_new(apps, schema_editor):
    """An upgrade must delete nothing that an installation has stored."""
    names = ("inventory.Cluster", "inventory.Certificate", "accounts.AuditEntry", "auth.User")
    is_new = not any(apps.get_model(name).objects.exists() for name in names)
    retention = apps.get_model("retention", "Retention")
    retention.objects.create(pk=1, days=400 if is_new else None, is_chosen=is_new)


class Migration(migrations.Migration):
    initial = True

    dependencies = [("inventory", "0001_initial"), ("accounts", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Retention",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("days", models.IntegerField(null=True)),
                ("is_chosen", models.BooleanField(default=True)),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("lease", models.DateTimeField(null=True)),
                ("pruned_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.RunPython(turn_on_if_new, migrations.RunPython.noop),
    ]
