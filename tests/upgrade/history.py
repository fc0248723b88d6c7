"""Uses a release as its users did, so that it stores a little of everything."""

import datetime as dt
from dataclasses import dataclass, field
from pathlib import Path

from certdash.lab import manifests
from certdash.lab.processes import wait_for
from tests import certs
from tests.fixtures.commands import printed_link
from tests.upgrade.cluster import tls
from tests.upgrade.installation import PASSWORD, Browser

METHODS = ("reissue", "upload", "new-ca", "trust", "restart", "create")
# Each method has a draft to start, a draft to plan again, and a plan request.
USES = ("start", "replan", "request")
# These have a Deployment each, and are named for the state that the release leaves them in.
STARTED = (
    *("done-reissue", "done-upload", "undo-requested", "waiting-to-resume", "waiting-to-roll-back"),
    *("running-to-resume", "running-to-roll-back", "scheduled-now", "scheduled-tomorrow"),
)
OPERATOR, TEAM = "operator@example.com", "team@example.com"


def tomorrow():
    return dt.datetime.now(dt.UTC) + dt.timedelta(days=1)


@dataclass
class History:
    """What the release showed before it was stopped."""

    team_token: str = ""
    signing_request: str = ""  # the path of its page
    csr: bytes = b""
    plan_requests: list[str] = field(default_factory=list)  # the paths of their pages
    api: dict = field(default_factory=dict)
    scan: str = ""  # the output of `certdash scan`
    backup: Path | None = None


def read_api(site, team_token):
    rotations = site.items("/rotations")
    return {
        "clusters": site.items("/clusters"),
        "locations": site.items("/locations"),
        "open findings": site.items("/findings"),
        "resolved findings": site.items("/findings", state="resolved"),
        "rotations": [site.get(f"/rotations/{each['id']}") for each in rotations],
        "locations of the team": site.items("/locations", team_token),
        "rotations of the team": site.items("/rotations", team_token),
    }


class User:
    def __init__(self, site, cluster, mailbox, webhook):
        self.site, self.cluster, self.mailbox, self.webhook = site, cluster, mailbox, webhook
        self.submit, self.targets, self.history = site.admin.submit, cluster.targets, History()

    def make_history(self):
        site, cluster, history = self.site, self.cluster, self.history
        self.fill_cluster()
        site.start_web(*cluster.scope)
        site.start_workers()
        self.add_people()
        self.add_settings()
        site.scan()
        self.snooze_and_add_route()
        self.ids = {each["name"]: each["id"] for each in site.items("/locations")}
        self.change_certificates()
        self.start_rotations()
        self.make_drafts()
        self.leave_alerts()
        site.kill_workers()
        self.leave_work_for_a_worker()
        history.api = read_api(site, history.team_token)
        site.web.stop()
        history.scan = site.run("scan", "--format", "json", *cluster.scope)
        history.backup = site.back_up("release.gz")
        return history

    def fill_cluster(self):
        cluster = self.cluster
        for name in STARTED:
            cluster.add_target(name, deployed=True)
        for use in USES:
            for method in METHODS:
                cluster.add_target(f"{use}-{method}", deployed=method == "restart")
        for name in ("replan-copies", "replan-requested"):
            copy = tls(cluster.add_target(name).old)
            cluster.lab.create(manifests.secret(cluster.rotated, f"{name}-2", copy))
        cluster.add_target("signing-request")
        cluster.add_target("reverted", namespace=cluster.watched)
        cluster.add_faults()
        for each in cluster.lab.items("Deployment", cluster.rotated):
            cluster.lab.wait_for_rollout(cluster.rotated, each["metadata"]["name"])

    def add_people(self):
        site = self.site
        passwords = {"password1": PASSWORD, "password2": PASSWORD}
        self.submit(printed_link(site.web), username="admin", **passwords)
        self.submit("/people/groups/", group="auditors", role=1)
        link = site.run("user", "add", TEAM, "--role=viewer", "--namespace", self.cluster.watched)
        Browser(site.url).submit(link.strip(), new_password1=PASSWORD, new_password2=PASSWORD)
        site.token = site.run("token", "create", "pipeline", "--role=operator").strip()
        self.history.team_token = site.run("token", "create", "team", "--owner", TEAM).strip()

    def add_settings(self):
        watched = {"namespaces": self.cluster.watched}
        self.submit("/inventory/views/", name="Due this month", query="expires=30d")
        limits = {"max_lifetime_days": 400, "effect": "audit"}
        window = {"window_start": "02:00", "window_hours": 4, "window_zone": "UTC"}
        self.submit("/policies/new/", name="Short lives", **watched, **limits, **window)

    def snooze_and_add_route(self):
        """In this order, so that the route's alert for the snoozed finding is held."""
        site, watched = self.site, {"namespaces": self.cluster.watched}
        (finding,) = (each for each in site.items("/findings") if each["name"] == "snoozed")
        snooze = {"finding": finding["id"], "reason": "Ordered", "until": tomorrow().isoformat()}
        self.submit("/alerts/snooze/", **snooze)
        address = f"http://{self.webhook.address}/secret-path"
        self.submit("/alerts/routes/channels/new/", name="Shop chat", url=address)
        # The team's mail is refused, so its alerts still wait when the release stops.
        self.mailbox.refused.add(TEAM)
        route = {"level": "warning", "addresses": TEAM, "channels": 1, "enabled": "on"}
        self.submit("/alerts/routes/new/", name="Shop team", **watched, **route)

    def change_certificates(self):
        """This leaves a change, a resolved finding and stale pods."""
        cluster = self.cluster
        cluster.replace(cluster.watched, "renewed", certs.issue("renewed.test", 300))
        for use in USES:
            target = self.targets[f"{use}-restart"]
            cluster.replace(target.namespace, target.name, target.upload)

    def plan(self, name, method, **more):
        """Through the API."""
        target = self.targets[name]
        where = {"cluster": self.cluster.lab.name, "namespace": target.namespace, "name": name}
        target.rotation = self.site.post("/rotations", **where, method=method, **more)["id"]
        return f"/rotations/{target.rotation}"

    def start_rotations(self):
        site, targets = self.site, self.targets
        upload = targets["done-upload"].upload
        uploaded = {"certificate": upload.pem.decode(), "private_key": upload.key_pem.decode()}
        site.post(self.plan("done-upload", "upload", **uploaded) + "/start")
        for name in ("done-reissue", "undo-requested", "reverted"):
            site.post(self.plan(name, "reissue") + "/start")
        for name in ("waiting-to-resume", "waiting-to-roll-back"):
            site.post(self.plan(name, "new-ca") + "/start", accept=["partial-read"])
        for each in site.items("/rotations"):
            site.at_rest(each["id"])
        for name in ("running-to-resume", "running-to-roll-back"):
            self.cluster.stuck_apps.add(name)
            site.post(self.plan(name, "reissue") + "/start")
        later = tomorrow().isoformat()
        site.post(self.plan("scheduled-tomorrow", "reissue") + "/start", not_before=later)
        self.cluster.replace(self.cluster.watched, "reverted", targets["reverted"].old)
        site.scan()

    def ask_for_plan(self, use, method):
        """Through the pages. Returns the path of the plan, or of the page that waits for it."""
        name = f"{use}-{method}"
        target, page = self.targets[name], f"/rotations/for/{self.ids[name]}"
        match method:
            case "reissue":
                return self.submit(f"{page}/source/reissue/")
            case "upload":
                fields = {"certificate": target.upload.pem, "key": target.upload.key_pem}
                return self.submit(f"{page}/source/upload/", **fields)
            case "new-ca":
                return self.submit(f"{page}/source/new-ca/", ca_secret=f"{name}-next-ca")
            case "trust":
                path = f"/rotations/for/{self.ids[f'{name}-trust']}/trust/"
                return self.submit(path, key="ca.crt", certificate=target.extra_ca.pem)
            case "restart":
                return self.submit(f"{page}/restart/")
            case "create":
                return self.submit("/rotations/new/?preset=mtls", **creation_form(target))

    def make_drafts(self):
        for use in ("start", "replan"):
            for method in METHODS:
                self.ask_for_plan(use, method)
                plan = self.site.plan_of(planned_object(use, method))
                self.targets[f"{use}-{method}"].rotation = plan["id"]
        self.plan("replan-copies", "reissue", copies=True)
        for name in ("replan-requested", "scheduled-now"):
            self.plan(name, "reissue")
        path = f"/rotations/for/{self.ids['signing-request']}/source/request/"
        self.history.signing_request = self.submit(path, names="signing-request.test")
        self.history.csr = self.site.admin.get(f"{self.history.signing_request}csr").content

    def leave_alerts(self):
        """Every alert is sent, but for the team's mail."""
        site = self.site
        for name in ("running-to-resume", "running-to-roll-back"):
            self.targets[name].wait_until_stuck()
        self.cluster.add_many_certificates()
        announce(site, self.cluster, self.mailbox, self.webhook, "last-before")
        # A message that is cut off in mid-delivery is rightly sent again.
        in_flight = "SELECT 1 FROM alerts_message WHERE sending OR attempts = 0"
        wait_for(lambda: not site.execute(in_flight), "the deliveries")

    def leave_work_for_a_worker(self):
        self.site.post(f"/rotations/{self.targets['scheduled-now'].rotation}/start")
        undo = self.submit(f"/rotations/{self.targets['undo-requested'].rotation}/rollback/")
        draft = self.targets["replan-requested"].rotation
        replan = self.submit(f"/rotations/{draft}/replan/", copies="yes")
        plans = [self.ask_for_plan("request", method) for method in METHODS]
        self.history.plan_requests = [undo, replan, *plans]


def planned_object(use, method):
    return f"{use}-{method}" + {"trust": "-trust", "create": "-server"}.get(method, "")


def creation_form(target):
    form = {"cluster": 1, "namespace": target.namespace, "names": "created.test"}
    for part in ("server", "server-ca", "server-signer", "client", "client-ca", "client-signer"):
        form[f"{part}-name"] = f"{target.name}-{part}"
        form |= {f"{part}-certificate_key": "tls.crt", f"{part}-private_key": "tls.key"}
    return form | {"days": 90, "key_type": "EC"}


def mails_to(mailbox, address):
    return [each.get_body("plain").get_content() for each in mailbox.to(address)]


def posts_to(webhook):
    return [each.json["title"] + each.json["message"] for each in webhook.requests]


def announce(site, cluster, mailbox, webhook, name):
    """Adds an expiring certificate and waits for its alerts, so a whole evaluation has run."""
    cluster.add_certificate(name, 3)
    site.scan()
    wait_for(lambda: f"{name}.test" in "".join(mails_to(mailbox, OPERATOR)), f"mail on {name}")
    wait_for(lambda: f"{name}.test" in "".join(posts_to(webhook)), f"a post on {name}")
