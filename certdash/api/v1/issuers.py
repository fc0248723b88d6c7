from typing import Any

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema

from certdash.accounts.access import Role, access_of
from certdash.api.v1.bodies import Name
from certdash.api.v1.errors import answers
from certdash.inventory.queries import scope
from certdash.rotation.sources import issuers

router = Router(tags=["rotations"])


class IssuerQuery(Schema):
    cluster: Name = Field(min_length=1, description="Its name")
    namespace: Name = Field(min_length=1, description="That of the Secret to rotate")


class Issuer(Schema):
    name: str = Field(description="To give as `issuer` in a plan")
    title: str
    stores_certificates: bool = Field(description="A plan must name one, as `issuer_certificate`")
    obstacle: str = Field(description="Why it is unlikely to work now")
    can_hand_over: bool = Field(description="It works with the method hand-over")


class Issuers(Schema):
    items: list[Issuer]


@router.get("/issuers", response=answers({200: Issuers}, 403, 404))
def list_issuers(request: HttpRequest, query: Query[IssuerQuery]) -> Any:
    """List the issuers that this token may use in one namespace."""
    access = access_of(request)
    cluster = get_object_or_404(scope.clusters(access), name=query.cluster)
    access.require(Role.OPERATOR, cluster.name, query.namespace)
    return {"items": issuers.offered(cluster, query.namespace, access)}
