from typing import Any

from django.db import models


def link(model: str) -> Any:
    return models.OneToOneField(model, models.CASCADE, null=True, related_name="+")


class Declaration(models.Model):
    """A configuration declared one row. The link to it is named after the row's model."""

    configuration = models.CharField(max_length=63)
    key = models.TextField()  # what the file calls the row, which a page may since have renamed
    dropped = models.BooleanField(default=False)  # the file no longer lists it

    cluster = link("inventory.Cluster")
    channel = link("alerts.Channel")
    route = link("alerts.Route")
    policy = link("inventory.Policy")
    listedendpoint = link("inventory.ListedEndpoint")
    repository = link("rotation.Repository")
    grant = link("accounts.Grant")

    @classmethod
    def by_row(cls, model: type[models.Model]) -> dict[int, "Declaration"]:
        """By the primary key of the declared row."""
        column = f"{model._meta.model_name}_id"
        return {getattr(each, column): each for each in cls.objects.exclude(**{column: None})}
