import datetime as dt

from django.http import HttpRequest
from ninja import Field, Router, Schema

from certdash.accounts.access import access_of
from certdash.api.v1.bodies import Reason, Request
from certdash.api.v1.errors import answers
from certdash.rotation import models, service

router = Router(tags=["rotations"])


class Freeze(Schema):
    frozen: bool = Field(description="certdash writes to no cluster")
    by: str = ""
    reason: str = ""
    since: dt.datetime | None = None


class FreezeRequest(Request):
    reason: Reason = ""


@router.get("/freeze", response=answers({200: Freeze}))
def get_freeze(request: HttpRequest) -> Freeze:
    """Whether all writes are frozen."""
    if current := models.Freeze.current():
        return Freeze(frozen=True, by=current.by, reason=current.reason, since=current.since)
    return Freeze(frozen=False)


@router.post("/freeze", response=answers({200: Freeze}, 403))
def freeze(request: HttpRequest, body: FreezeRequest | None = None) -> Freeze:
    """Freeze all writes. It needs an admin's token. An earlier freeze stays as it is."""
    service.freeze(access_of(request), body.reason if body else "")
    return get_freeze(request)


@router.post("/unfreeze", response=answers({200: Freeze}, 403))
def unfreeze(request: HttpRequest) -> Freeze:
    """Lift the freeze. It needs an admin's token."""
    service.unfreeze(access_of(request))
    return get_freeze(request)
