from django.db import migrations, models

import certdash.runtime.encryption

STATES = [
    ("draft", "Planned"),
    ("awaiting-approval", "Awaiting approval"),
    ("scheduled", "Scheduled"),
    ("running", "Running"),
    ("rolling-back", "Rolling back"),
    ("waiting", "Waiting for confirmation"),
    ("done", "Done"),
    ("rolled-back", "Rolled back"),
    ("refused", "Refused"),
    ("cancelled", "Cancelled"),
    ("abandoned", "Abandoned"),
]


class Migration(migrations.Migration):
    dependencies = [("rotation", "0003_plain_names")]

    operations = [
        migrations.AddField("Rotation", "encrypted_goal", certdash.runtime.encryption.SealedField()),
        migrations.AlterField(
            "Rotation",
            "state",
            models.CharField(max_length=20, choices=STATES, default="draft", db_index=True),
        ),
        migrations.RenameField("PlanRequest", "wish", "encrypted_goal"),
        migrations.AddField(
            "PlanRequest",
            "subject",
            models.ForeignKey("rotation.Rotation", models.CASCADE, null=True, related_name="+"),
        ),
        migrations.AddField("PlanRequest", "arguments", models.JSONField(default=dict, blank=True)),
        migrations.AddField("PlanRequest", "token_id", models.BigIntegerField(null=True, blank=True)),
        migrations.AddField("PlanRequest", "answered_at", models.DateTimeField(null=True, blank=True)),
        migrations.AddField("PlanRequest", "error_kind", models.CharField(max_length=16, blank=True)),
        migrations.AddField("PlanRequest", "problems", models.JSONField(default=list, blank=True)),
    ]
