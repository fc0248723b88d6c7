"""What the rotation routes take and give."""

import datetime as dt
from typing import Annotated, Any, Literal

from ninja import Field, Schema
from pydantic import AwareDatetime

from certdash.accounts.access import Access
from certdash.api.v1.bodies import Name, Pem, Request
from certdash.api.v1.certificates import Certificate
from certdash.api.v1.listing import Page
from certdash.rotation import models
from certdash.rotation.plan import DEFAULT_TIMEOUT, Verification
from certdash.rotation.service import LONGEST_TIMEOUT


class PlanRequest(Request):
    cluster: Name = Field(description="Its name")
    namespace: Name
    name: Name = Field(description="The Secret's name")
    kind: Literal["Secret", "ConfigMap"] = Field(
        "Secret", description="ConfigMap, for a CA bundle or a certificate whose key is elsewhere"
    )
    method: Literal[
        "reissue", "new-ca", "upload", "issuer", "hand-over", "renewal", "restart", "trust"
    ]
    key: Name = Field("", description="The certificate's data key, if the Secret holds several")
    copies: bool = Field(False, strict=True, description="Also replace its copies")
    git: bool = Field(False, strict=True, description="Change it by pull request")
    skip: list[Annotated[str, Field(max_length=400, pattern=r"^[^\x00]*$")]] = Field(
        [], max_length=500, description="Workloads not to restart, as [NAMESPACE/]KIND/NAME"
    )
    only_stale: bool = Field(
        False, strict=True, description="Restart only the workloads that do not reload it"
    )
    issuer: Name = Field("", description="For issuer and hand-over: a name from /issuers")
    issuer_certificate: Name = Field("", description="For Azure Key Vault: NAME[/VERSION]")
    certificate: Pem = Field("", description="For upload: PEM, or base64 of DER or PKCS#12")
    private_key: Pem = Field("", description="For upload, unless `certificate` holds it")
    password: Pem = Field("", description="For upload, if the key is encrypted")
    ca: Pem = Field("", description="For upload, the root CA; for trust, the CAs to add")
    remove_ca: list[Name] = Field(
        [], max_length=500, description="For trust: the SHA-256 of each CA to remove"
    )
    ca_secret: Name = Field("", description="For new-ca: the Secret to create for the CA's key")
    keep_old_ca: bool = Field(False, strict=True, description="Leave the old CA trusted")
    this_secret_only: bool = Field(
        False, strict=True, description="For upload: leave the CA bundles in other objects alone"
    )


class Acceptance(Request):
    accept: list[Name] = Field([], max_length=50, description="Codes of the problems to confirm")


class Confirmation(Acceptance):
    wait_id: Name = Field("", description="Refuse with 409 unless it is still at this wait")


class StartRequest(Acceptance):
    not_before: AwareDatetime | None = Field(None, description="When to start; now, if null")
    timeout: int = Field(
        DEFAULT_TIMEOUT, strict=True, ge=1, le=LONGEST_TIMEOUT, description="Seconds for a rollout"
    )
    verify_address: Name = Field("", description="HOST:PORT that must then serve the certificate")


class Rotation(Schema):
    id: int
    title: str
    method: str
    cluster: str
    kind: str
    namespace: str
    name: str
    key: str
    state: str = Field(description=", ".join(models.Rotation.State.values))
    message: str = Field(description="Why it waits, or how it ended")
    waiting_for: str
    created_by: str
    started_by: str
    approved_by: str
    accepted: list[str]
    can_undo: bool
    created_at: dt.datetime
    not_before: dt.datetime | None
    started_at: dt.datetime | None
    finished_at: dt.datetime | None


class RotationPage(Page):
    items: list[Rotation]


class Problem(Schema):
    code: str
    message: str
    acceptable: bool = Field(description="Whether naming its code in `accept` lets the plan start")


class Step(Schema):
    kind: str
    description: str
    stage: int = Field(description="Its phase, from 1")
    going_back: bool = Field(description="Whether it is a step of the rollback")
    state: str = Field(description=", ".join(models.Step.State.values))
    message: str
    pull_request: str | None = Field(description="The address of the one that it opened")


class RotationWithPlan(Rotation):
    problems: list[Problem]
    notes: list[str]
    verified: list[str] = Field(description="What holds after every step")
    unverified: list[str] = Field(description="What the verifier could not check")
    passes: list[str] = Field(description="The titles of its phases")
    steps: list[Step]
    old: list[Certificate]
    new: list[Certificate]
    wait_id: str = Field(description="Names the present wait, for `confirm` and `rollback`")
    client_bundle: str = Field(description="PEM that outside clients must trust in a CA change")
    client_advice: str = Field(description="What they need besides that bundle, or in its place")


def summary(rotation: models.Rotation) -> dict[str, Any]:
    fields = {name: getattr(rotation, name) for name in Rotation.model_fields}
    return fields | {"cluster": rotation.cluster.name}


def step_fields(step: models.Step) -> dict[str, Any]:
    renamed = {"description": str(step), "stage": step.phase, "going_back": step.in_rollback}
    return vars(step) | renamed | {"pull_request": step.status.get("url")}


def with_plan(rotation: models.Rotation, access: Access) -> dict[str, Any]:
    plan = rotation.plan_for(access)
    verification = plan.verification or Verification()
    return summary(rotation) | {
        "problems": plan.problems,
        "notes": [note.message for note in (*plan.notes, *plan.outside_clients)],
        "verified": verification.verified,
        "unverified": [note.message for note in verification.unverified],
        "passes": plan.phases,
        "steps": [step_fields(step) for step in rotation.steps.all()],
        "old": plan.old,
        "new": plan.new,
        "wait_id": rotation.wait_id,
        "client_bundle": rotation.client_bundle,
        "client_advice": plan.client_advice,
    }
