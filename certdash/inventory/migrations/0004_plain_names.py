from django.db import migrations, models

RENEWALS = [
    ("manual", "Manual renewal"),
    ("automatic", "Automatic renewal"),
    ("harmless", "Expiry breaks nothing"),
    ("unknown", "Expiry unknown"),
]


class Migration(migrations.Migration):
    dependencies = [("inventory", "0003_issuers")]

    operations = [
        migrations.RenameModel("Tally", "FacetCount"),
        migrations.RenameModel("Wiring", "SnapshotMetadata"),
        migrations.RenameField("SnapshotMetadata", "facts", "snapshot_json"),
        migrations.RenameField("Location", "facts", "details_json"),
        migrations.RenameField("Consumer", "facts", "details_json"),
        migrations.AlterField(
            "Location",
            "renewal",
            models.CharField(choices=RENEWALS, default="unknown", max_length=16),
        ),
    ]
