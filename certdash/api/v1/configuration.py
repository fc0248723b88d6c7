from typing import Any

from django.http import HttpRequest
from ninja import Field, Router, Schema
from pydantic import ConfigDict

from certdash.accounts.access import access_of
from certdash.api.v1.errors import answers
from certdash.configuration.applying import apply
from certdash.configuration.changes import Change, summary
from certdash.configuration.credentials import Credentials
from certdash.configuration.exporting import export
from certdash.configuration.reading import Source, read

router = Router(tags=["configuration"])


class Configuration(Schema):
    configuration: str = Field(description="The text of a configuration file")


class ApplyRequest(Configuration):
    model_config = ConfigDict(extra="forbid")

    variables: dict[str, str] = Field({}, description="The value for each {env: NAME}")
    files: dict[str, str] = Field({}, description="The content for each {file: PATH}")
    dry_run: bool = False
    prune: bool = False


class Applied(Schema):
    dry_run: bool
    summary: str
    changes: list[Change]


@router.get("/configuration", response=answers({200: Configuration}, 403))
def export_configuration(request: HttpRequest) -> Any:
    """Export the settings, without credentials. For admins."""
    access_of(request).require_admin()
    return {"configuration": export()}


@router.post("/configuration", response=answers({200: Applied}, 403, 413))
def apply_configuration(request: HttpRequest, body: ApplyRequest) -> Any:
    """Apply a file, wholly or not at all. For admins. References are looked up in this request."""
    access = access_of(request)
    access.require_admin()
    content = body.configuration.encode(errors="surrogatepass")
    source = Source("configuration", content, Credentials.sent(body.variables, body.files))
    changes = apply(access, read([source]), dry_run=body.dry_run, prune=body.prune)
    return {"dry_run": body.dry_run, "summary": summary(changes), "changes": changes}
