from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("rotation", "0002_errand")]

    operations = [
        migrations.RenameModel("Errand", "PlanRequest"),
        migrations.AlterModelTable("Touched", "rotation_touched"),
        migrations.RenameModel("Touched", "RotationObject"),
        migrations.RenameField("Rotation", "facts", "spec"),
        migrations.RenameField("Rotation", "material", "encrypted_values"),
        migrations.RenameField("Rotation", "going_back", "in_rollback"),
        migrations.RenameField("Step", "facts", "spec"),
        migrations.RenameField("Step", "memo", "status"),
        migrations.RenameField("Step", "stage", "phase"),
        migrations.RenameField("Step", "going_back", "in_rollback"),
        migrations.AlterModelOptions("Step", {"ordering": ["in_rollback", "batch", "pk"]}),
    ]
