"""Renames only. Every row keeps its id, from which PagerDuty's deduplication keys are made."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("alerts", "0001_initial")]

    operations = [
        migrations.RemoveConstraint("case", "one_open_case"),
        migrations.RemoveConstraint("alert", "one_alert"),
        migrations.RenameModel("Case", "Incident"),
        migrations.RenameField("incident", "problem", "problem_key"),
        migrations.RenameField("incident", "witness", "first_finding_id"),
        migrations.RenameField("alert", "case", "incident"),
        migrations.RenameField("alert", "news_at", "triggered_at"),
        migrations.RenameField("alert", "places_digest", "affected_digest"),
        migrations.RenameModel("Place", "AffectedObject"),
        migrations.AlterField(
            "affectedobject",
            "alert",
            models.ForeignKey("alerts.alert", models.CASCADE, related_name="affected"),
        ),
        migrations.RenameModel("Rounds", "Evaluation"),
        migrations.RenameField("evaluation", "finished", "runs"),
        migrations.RenameField("evaluation", "inputs", "inputs_digest"),
        migrations.RenameField("evaluation", "mail_settings", "mail_settings_digest"),
        migrations.AddConstraint(
            "incident",
            models.UniqueConstraint(
                fields=("problem_key", "recipient"),
                condition=models.Q(closed_at=None),
                name="one_open_incident",
            ),
        ),
        migrations.AddConstraint(
            "alert", models.UniqueConstraint(fields=("incident", "step"), name="one_alert")
        ),
    ]
