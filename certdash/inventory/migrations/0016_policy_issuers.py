from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("inventory", "0015_compromised_keys"),
    ]

    operations = [
        migrations.AddField(
            model_name="policy",
            name="issuer",
            field=models.CharField(blank=True, default="", max_length=300),
        ),
    ]
