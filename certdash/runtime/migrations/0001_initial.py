from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="ClockReading",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("boot_id", models.CharField(blank=True, max_length=36)),
                ("uptime", models.FloatField(default=0)),
                ("gaps", models.JSONField(default=list)),
            ],
        ),
    ]
