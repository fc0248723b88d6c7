"""Who may rotate, and when."""

import datetime as dt
import json

import pytest
from django.core.exceptions import PermissionDenied
from django.db.models import ProtectedError
from django.utils import timezone

from certdash.accounts.access import Access, Right, Role
from certdash.discovery.snapshot import Ref
from certdash.inventory import jobs as scans
from certdash.inventory.registry import register
from certdash.kube.targets import Target
from certdash.pki.uploads import read_pair
from certdash.rotation import jobs, service
from certdash.rotation.errors import Refused, WrongState
from certdash.rotation.goals import CreateSecrets, NewCa, NewSecret, Reissue, Replace, Upload
from certdash.rotation.models import Rotation
from certdash.rotation.models.rotations import decrypt_goal
from certdash.rotation.runner import loop
from tests import certs

pytestmark = pytest.mark.database

ADMIN, SECOND = Access.unrestricted("admin"), Access.unrestricted("second")


@pytest.fixture
def cluster(transactional_db, lab):
    return register(Target(str(lab.kubeconfig)))


def replacing(site, source=None, **options):
    return Replace(Ref("Secret", site.namespace, "tls"), source or Reissue(), **options)


def prepare(cluster, goal, access):
    return service.save(service.plan(cluster, goal, access))


def finish(rotation):
    loop.run(rotation.pk)
    rotation.refresh_from_db()
    return rotation.state


def codes(rotation):
    return {problem.code for problem in rotation.plan.problems}


def test_every_object_of_a_plan_must_be_in_the_callers_scope(site, new_site, cluster):
    other = new_site()
    other.secret("tls", site.old)

    def limited(role, *sites):
        return Access("limited", (Right(role, namespaces=tuple(s.namespace for s in sites)),))

    here, there = limited(Role.OPERATOR, site), limited(Role.OPERATOR, other)
    with pytest.raises(PermissionDenied):
        prepare(cluster, replacing(site), limited(Role.VIEWER, site))
    for access, goal, hidden in (
        (there, replacing(other), site),  # the CA's Secret
        (here, replacing(site, copies=True), other),
        (here, replacing(site, NewCa()), other),
    ):
        rotation = prepare(cluster, goal, access)
        assert (codes(rotation), rotation.steps.count()) == ({"out-of-scope"}, 0)
        assert repr(hidden.namespace) not in repr(rotation.plan_for(access))
        assert f"{hidden.namespace}/" not in repr(rotation.plan_for(access))
        assert rotation.decrypted_values() == {}

    own = prepare(cluster, replacing(site), here)
    assert (len(own.plan.copies), own.plan_for(here).copies, codes(own)) == (1, (), set())
    wide = prepare(cluster, replacing(site, copies=True), ADMIN)
    assert wide not in Rotation.objects.visible_to(here)
    with pytest.raises(PermissionDenied):
        service.start(wide, here)


def test_a_second_person_must_approve_even_from_the_command_line(site, cluster, command):
    cluster.needs_approval = True
    cluster.save()

    outcome = command("rotate", site.target, "--reissue", "--yes")

    assert [outcome.status, command("resume", outcome.id).status] == [5, 5]
    rotation = Rotation.objects.get()
    with pytest.raises(PermissionDenied):
        service.approve(rotation, Access.unrestricted(rotation.started_by))
    assert (finish(rotation), site.leaf()) == ("awaiting-approval", site.old.parsed)
    service.approve(rotation, SECOND)
    assert finish(rotation) == "done"


def test_a_scheduled_rotation_holds_its_objects_and_starts_on_time(site, cluster):
    rotation, rival = (prepare(cluster, replacing(site), ADMIN) for _ in range(2))
    later = timezone.now() + dt.timedelta(days=3)

    service.start(rotation, ADMIN, not_before=later)

    with pytest.raises(WrongState):
        service.start(rotation, ADMIN)
    with pytest.raises(Refused, match="Another rotation"):
        service.start(rival, ADMIN)
    assert (finish(rotation), site.leaf()) == ("scheduled", site.old.parsed)
    jobs.erase_keys(later)
    assert list(Rotation.objects.all()) == list(Rotation.objects.due(later)) == [rotation]
    Rotation.objects.update(not_before=timezone.now())
    assert finish(rotation) == "done"


def test_an_old_plan_that_misses_a_new_consumer_writes_nothing(site, cluster):
    new = certs.issue("shop.test", 90, site.ca)
    upload = Upload.of(read_pair(new.pem, new.key_pem))
    rotation = prepare(cluster, replacing(site, upload), ADMIN)
    site.deploy("latecomer")
    service.start(rotation, ADMIN)
    Rotation.objects.update(checked_at=timezone.now() - dt.timedelta(hours=1))

    assert (finish(rotation), site.leaf()) == ("refused", site.old.parsed)

    again = service.save(service.replan(rotation, ADMIN, {}))
    service.start(again, ADMIN)
    assert (finish(again), site.leaf(), site.restarts("latecomer")) == ("done", new.parsed, 1)


def test_a_freeze_refuses_new_rotations_and_holds_a_running_one(site, cluster, command):
    rotation = prepare(cluster, replacing(site), ADMIN)
    service.start(rotation, ADMIN)
    with pytest.raises(PermissionDenied):
        service.freeze(Access("operator", (Right(Role.OPERATOR),)))

    loop.run(rotation.pk, on_step=lambda step: service.freeze(ADMIN, "incident"))

    before = site.versions()
    assert (finish(rotation), rotation.waiting_for, site.restarts("web")) == (
        "waiting",
        "frozen",
        0,
    )
    assert "frozen" in command("rotate", f"{site.namespace}/ca", "--new-ca", "--yes").codes
    assert command("rollback", rotation.pk).codes == {"frozen"}
    assert site.versions() == before
    with pytest.raises(ProtectedError):
        cluster.delete()
    service.unfreeze(ADMIN)
    assert (finish(rotation), site.restarts("web")) == ("done", 1)
    cluster.delete()


def test_an_abandoned_rotation_frees_its_objects(site, command):
    site.secret("unused", certs.issue("unused.test", 90, site.ca))
    number = command("rotate", site.target, "--new-ca", "--yes").id
    assert command("rotate", site.target, "--reissue", "--yes").codes == {"locked"}

    assert command("rollback", number, "--abandon").status == 0

    assert len(site.certificates(key="ca.crt")) == 2
    assert command("rotate", site.target, "--reissue", "--dry-run").status == 0


def test_new_secrets_are_created_all_or_none(new_site, cluster):
    site = new_site()
    secrets = [NewSecret(Ref("Secret", site.namespace, name), {"k": b"v"}) for name in "ab"]
    rotation = prepare(cluster, CreateSecrets(tuple(secrets), "Create"), ADMIN)
    service.start(rotation, ADMIN)

    def take_the_second_name(step):
        if not site.lab.find("Secret", site.namespace, "b"):
            site.secret("b", site.old)

    loop.run(rotation.pk, on_step=take_the_second_name)

    assert finish(rotation) == "rolled-back"
    assert list(site.versions()) == [("Secret", "b")]
    assert codes(prepare(cluster, CreateSecrets(tuple(secrets), "Create"), ADMIN)) == {"exists"}


def test_copies_in_another_cluster_are_listed_and_replaced_on_request(
    site, cluster, fresh_lab, command
):
    far = type(site)(fresh_lab(name="far", controllers=False), "default", site.folder)
    far.lab.ensure_namespace("default")
    far.secret("tls", site.old)
    scans.scan(register(Target(str(far.lab.kubeconfig))).pk)

    draft = prepare(cluster, replacing(site), ADMIN)
    assert [obj.cluster for obj in draft.plan.copies] == ["far"]
    # The command line has only the credentials that it is given.
    assert command("rotate", site.target, "--reissue", "--copies", "--yes").codes == {
        "other-cluster"
    }
    rotation = service.save(service.replan(draft, ADMIN, {"copies": True}))
    service.start(rotation, ADMIN)

    assert finish(rotation) == "done"
    assert far.leaf() == site.leaf() != site.old.parsed
    assert command("rollback", rotation.pk).status == 1

    near, other = (json.loads(each.lab.kubeconfig.read_text()) for each in (site, far))
    merged = near | {part: near[part] + other[part] for part in ("clusters", "users", "contexts")}
    both = site.file(json.dumps(merged).encode())
    assert command("rollback", rotation.pk, kubeconfig=both).status == 0
    assert far.leaf() == site.leaf() == site.old.parsed
    words = ["--reissue", "--copies", "--yes", "--context=lab", "--context=far"]
    assert command("rotate", site.target, *words, kubeconfig=both).status == 0
    assert far.leaf() == site.leaf() != site.old.parsed


def test_planning_again_keeps_the_whole_goal_even_after_a_refusal(site, cluster):
    chosen = Reissue(Ref("Secret", site.namespace, "later-ca"), dt.timedelta(days=3))
    refused = prepare(cluster, replacing(site, chosen), ADMIN)
    assert codes(refused) == {"no-ca-key"}
    site.secret("later-ca", site.ca)

    again = service.save(service.replan(refused, ADMIN, {}))

    assert [each.ref.name for each in again.plan.reads] == ["later-ca"]
    assert again.plan.new[0].lifetime == dt.timedelta(days=3)
    assert Rotation.objects.get(pk=refused.pk).state == "cancelled"


@pytest.mark.parametrize("end", ["cancelled", "planned again", "undo window closed"])
def test_an_uploaded_key_is_erased_from_the_goal_too(site, cluster, end):
    new = certs.issue("shop.test", 90, site.ca)
    rotation = prepare(cluster, replacing(site, Upload.of(read_pair(new.pem, new.key_pem))), ADMIN)
    assert decrypt_goal(rotation.encrypted_goal).source.key_pem == new.key_pem
    if end == "cancelled":
        service.stop(rotation, ADMIN)
    elif end == "planned again":
        service.save(service.replan(rotation, ADMIN, {}))
    else:
        service.start(rotation, ADMIN)
        finish(rotation)
        jobs.erase_keys(rotation.keys_kept_until)

    rotation.refresh_from_db()
    assert (rotation.encrypted_goal, rotation.encrypted_values) == ("", "")
    with pytest.raises(WrongState):
        service.replan(rotation, ADMIN, {})
