"""Gets a certificate from an issuer while the plan is made."""

from collections.abc import Callable

from msgspec.structs import replace

from certdash.accounts import audit
from certdash.accounts.access import Role
from certdash.errors import CertdashError, UsageError
from certdash.pki import issuing, keys
from certdash.pki.profiles import CannotIssue
from certdash.rotation.clusters.reader import FreshReader
from certdash.rotation.errors import Refused
from certdash.rotation.goals import FromIssuer, Order, Replace, Upload
from certdash.rotation.planner.context import PlanningContext
from certdash.rotation.sources import cert_manager, issuers
from certdash.rotation.sources.certificate_requests import CertificateRequest
from certdash.runtime.db.connection import release_connection

NO_NAMES = "The Secret holds no certificate whose names {} can sign."


def check_source(goal: Replace, cluster: str) -> None:
    """What can be refused without asking the cluster."""
    source, namespace = goal.source, goal.ref.namespace
    is_cert_managers = cert_manager.issuer_named(issuer_name(goal), namespace)
    if goal.hand_over and not is_cert_managers:
        raise UsageError("A hand-over needs one of cert-manager's Issuers or ClusterIssuers.")
    if goal.hand_over and goal.copies:
        raise UsageError("cert-manager writes one Secret, so hand each copy over by itself.")
    if isinstance(source, FromIssuer) and not is_cert_managers:
        issuers.find_issuer(source, cluster, namespace)
    elif isinstance(source, FromIssuer) and source.certificate_name:
        raise UsageError(f"The issuer {source.name} signs new certificates. Do not name one.")


def issuer_name(goal: Replace) -> str:
    if isinstance(goal.source, FromIssuer):
        return goal.source.name
    return goal.source.issuer if isinstance(goal.source, Upload) else ""


def order_for(goal: Replace, context: PlanningContext, reader: FreshReader) -> Order | None:
    """None unless cert-manager is to issue. Refuses what this person may not ask of it."""
    namespace, access = goal.ref.namespace, reader.access
    is_asked = goal.hand_over or isinstance(goal.source, FromIssuer)
    if not (is_asked and (ref := cert_manager.issuer_named(issuer_name(goal), namespace))):
        return None
    issuer = cert_manager.usable_issuer(
        reader.connections.client(context.home), ref, namespace, access
    )
    if (old := context.find_target(goal.ref, goal.key).leaf) is None:
        raise Refused.because("cannot-issue", NO_NAMES.format(ref))
    # A self-signed server certificate often claims to be a CA too.
    as_ca = context.has_issued(old) or (
        old.is_ca and "keyCertSign" in old.key_usages and not old.names
    )
    if as_ca and not (ref.namespace or access.allows(Role.OPERATOR, context.home)):
        message = f"Getting a CA from {ref} needs the operator role in the whole cluster."
        raise Refused.because("out-of-scope", message)
    lifetime = goal.source.lifetime if isinstance(goal.source, FromIssuer) else None
    try:
        return cert_manager.order_like(old, issuer, as_ca, lifetime)
    except CannotIssue as error:
        raise Refused.because("cannot-issue", str(error)) from None


def prepare(goal: Replace, context: PlanningContext, reader: FreshReader) -> Callable[[], Upload]:
    """Checks what it can without issuing. Calling the result has the certificate issued."""
    source, ref = goal.source, goal.ref
    assert isinstance(source, FromIssuer)
    old = context.find_target(ref, goal.key).leaf

    def with_given_cas(upload: Upload) -> Upload:
        return replace(upload, ca_der=(*upload.ca_der, *source.ca_der))

    if (order := order_for(goal, context, reader)) and old:
        key = keys.generate_key(old.key_type, max(old.key_bits, source.min_bits))
        client = reader.connections.client(context.home)
        request = CertificateRequest(client, order, ref, issuing.request_for(order.profile, key))
        request.check()

        def from_cert_manager() -> Upload:
            where = {"cluster": context.home, "namespace": ref.namespace, "target": str(ref)}
            asked = {"issuer": source.name, "subject": old.subject, "names": old.names}
            audit.record(reader.access.actor, "certificate.requested", **where, **asked)
            release_connection()
            return with_given_cas(
                request.obtain(source.timeout, reader.progress or (lambda text: None))
            )

        return from_cert_manager

    issuer = issuers.find_issuer(source, context.home, ref.namespace)
    if old is None and not issuer.stores_certificates:
        raise CertdashError(NO_NAMES.format(issuer.title))

    def from_outside() -> Upload:
        label = f"{issuer.title} {source.name} {source.certificate_name}".strip()
        release_connection()
        pair = issuer.obtain(old, source.certificate_name)
        return with_given_cas(Upload.of(pair, issuer.notes, label))

    return from_outside
