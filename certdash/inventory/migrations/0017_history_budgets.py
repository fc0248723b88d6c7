import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("inventory", "0016_policy_issuers"),
    ]

    operations = [
        migrations.AddField(
            model_name="change",
            name="added",
            field=models.IntegerField(db_default=1, default=1),
        ),
        migrations.AlterField(
            model_name="furtherexpiry",
            name="fails_with",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="inventory.certificate",
            ),
        ),
        migrations.AlterField(
            model_name="furtherexpiry",
            name="limited_by",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="inventory.certificate",
            ),
        ),
        migrations.AlterField(
            model_name="location",
            name="fails_with",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="inventory.certificate",
            ),
        ),
        migrations.AlterField(
            model_name="location",
            name="limited_by",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="limits",
                to="inventory.certificate",
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["cluster", "seen_at"], name="change_by_time"),
        ),
    ]
