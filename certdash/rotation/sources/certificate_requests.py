"""Has cert-manager sign a request. The private key stays in this process."""

import datetime as dt
import logging
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress

from django.utils import timezone

from certdash.discovery.cert_manager import GROUP, condition, moment, reason_of
from certdash.discovery.objects import Json, text
from certdash.discovery.resources import api_path
from certdash.discovery.snapshot import Ref
from certdash.errors import CertdashError
from certdash.kube.client import Client
from certdash.kube.errors import Forbidden, KubeError, NotFound, Unauthorized, Unreachable
from certdash.pki import chains, issuing, uploads
from certdash.pki.reading import read_value
from certdash.rotation.actions.objects import Permission, timestamp
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Order, Upload, as_der
from certdash.rotation.sources.cert_manager import name_of

logger = logging.getLogger(__name__)

PLURAL = "certificaterequests"
LABEL, EXPIRES = "certdash.io/request", "certdash.io/expires"
QUICKEST_POLL, SLOWEST_POLL = 0.05, 2.0
CLOCK_SKEW = dt.timedelta(seconds=10)
KEPT_LONGER = dt.timedelta(minutes=10)
ISSUED = (
    "{} has issued the new certificate already, so that it could be checked. It counts against "
    "any rate limit there, even if you do not start this plan."
)


class CertificateRequest:
    def __init__(self, client: Client, order: Order, secret: Ref, request: issuing.Request) -> None:
        self.client, self.order, self.secret, self.request = client, order, secret, request
        # Named here, so that it can be deleted even if the reply to its creation is lost.
        self.name = f"certdash-{secret.name[:36].rstrip('.-')}-{secrets.token_hex(4)}"
        self.collection = api_path(GROUP, "v1", PLURAL, secret.namespace)
        self.path, self.issuer = f"{self.collection}/{self.name}", order.issuer.ref

    def check(self) -> None:
        """RBAC and admission. cert-manager never sees a dry run."""
        for verb in ("create", "get", "delete"):
            if not self.client.can(*Permission(verb, GROUP, PLURAL, self.secret.namespace)):
                raise Refused.because(
                    "missing-permission",
                    f"RBAC in cluster {self.client.name} forbids certdash to {verb} {PLURAL}."
                    f"{GROUP} in namespace {self.secret.namespace}. Grant that permission.",
                )
        self.create(0, dry_run=True)

    def create(self, seconds: int, dry_run: bool = False) -> None:
        until = timestamp(timezone.now() + dt.timedelta(seconds=seconds) + KEPT_LONGER)
        metadata = {"name": self.name, "labels": {LABEL: "true"}, "annotations": {EXPIRES: until}}
        body = {
            "apiVersion": f"{GROUP}/v1",
            "kind": "CertificateRequest",
            "metadata": metadata,
            "spec": self.order.spec | {"request": b64encode(self.request.pem).decode()},
        }
        try:
            self.client.create(self.collection, body, dry_run=dry_run)
        except (Unreachable, Unauthorized):
            raise
        except KubeError as error:
            message = f"The cluster does not accept a CertificateRequest for {self.issuer}: {error}"
            raise Refused.because("rejected", message) from None

    def obtain(self, seconds: int, progress: Callable[[str], None]) -> Upload:
        self.delete_leftovers()
        try:
            self.create(seconds)
            return self.upload_of(self.answer(seconds, progress))
        finally:
            try:
                self.client.delete(self.path)
            except NotFound:
                pass
            except KubeError as error:
                logger.warning("CertificateRequest %s was not deleted. %s", self.name, error)

    def delete_leftovers(self) -> None:
        """Those of a process that was killed. Nobody has their keys."""
        with suppress(Forbidden, NotFound):
            for each in self.client.items(self.collection, labelSelector=LABEL):
                until = moment((each["metadata"].get("annotations") or {}).get(EXPIRES, ""))
                if until and until < timezone.now():
                    self.client.delete(f"{self.collection}/{each['metadata']['name']}")

    def answer(self, seconds: int, progress: Callable[[str], None]) -> Json:
        deadline, pause, said = time.monotonic() + seconds, QUICKEST_POLL, ""
        while True:
            try:
                status = self.client.get(self.path).get("status") or {}
                if text(status, "certificate") and is_true(status, "Ready"):
                    return status
                state = self.pending(status)
            except NotFound:
                raise self.refusal("Someone deleted the request before it was signed.") from None
            except KubeError as error:  # the order goes on meanwhile, and may be costly to repeat
                if 400 <= error.status < 500 and error.status != 429:
                    raise
                state = str(error)
            if time.monotonic() >= deadline:
                raise self.refusal(f"The request was withdrawn after {seconds} s. {state}")
            if state != said:
                progress(f"Waiting for {self.issuer}. {(said := state)}")
            time.sleep(pause)
            pause = min(pause * 1.3, SLOWEST_POLL)

    def pending(self, status: Json) -> str:
        """What it waits for. Raises if it will never be signed."""
        for kind, verdict in (("Denied", "was denied"), ("InvalidRequest", "is not valid")):
            if is_true(status, kind):
                raise self.refusal(f"The request {verdict} ({reason_of(condition(status, kind))}).")
        ready = condition(status, "Ready")
        if text(ready, "reason") in ("Failed", "Denied"):
            raise self.refusal(f"The request failed ({reason_of(ready)}).")
        if not is_true(status, "Approved"):
            return (
                f"CertificateRequest {self.secret.namespace}/{self.name} is not approved. Check "
                "that cert-manager runs, and that an approver or its policy covers certdash."
            )
        return f"It is approved, and not signed yet ({reason_of(ready) or 'no reason is given'})."

    def upload_of(self, status: Json) -> Upload:
        try:
            chain, ca = (b64decode(text(status, field)) for field in ("certificate", "ca"))
            pair = uploads.read_upload(chain, key=self.request.key).pair
        except (CertdashError, ValueError) as error:
            raise self.refusal(f"Its answer cannot be used. {error}") from None
        # cert-manager does not backdate, and its clock may be a little ahead.
        if dt.timedelta(0) < (early := pair.certificate.not_before - timezone.now()) < CLOCK_SKEW:
            time.sleep(early.total_seconds())
        cas = read_value(ca).certificates
        return Upload(
            pair.key_pem,
            as_der(pair.chain),
            f"cert-manager's {self.issuer}",
            as_der(filter(chains.is_self_signed, cas)),  # OpenSSL trusts no intermediate alone
            (ISSUED.format(self.issuer),),
            name_of(self.issuer),
            ca if cas else b"",
        )

    def refusal(self, why: str) -> Refused:
        return Refused.because("not-issued", f"{self.issuer} issued no certificate. {why}")


def is_true(status: Json, kind: str) -> bool:
    return text(condition(status, kind), "status") == "True"
