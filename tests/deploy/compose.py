"""Runs docker-compose.yml's own commands and settings as local processes."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from certdash.lab.processes import Server, free_port
from certdash.runtime.processes.programs import find_program
from tests.fixtures.commands import ROOT, Certdash, answers
from tests.fixtures.postgresql import running_postgresql


def resolved_services(folder, settings, *flags):
    """As the compose client reads the file, with `settings` in .env."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    if settings:
        (folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    command = [find_program("docker-compose"), *flags, "config", "--format=json"]
    done = subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)["services"]


class Composed:
    def __init__(self, folder, stack, cluster_flag, settings):
        self.folder, address = folder, f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        self.services = resolved_services(folder, settings | {"CERTDASH_URL": self.url})
        self.services["web"]["command"] += cluster_flag.split()
        self.postgresql = stack.enter_context(running_postgresql())
        self.database = self.postgresql.new_database("certdash")
        self.socket = self.postgresql.folder / "valkey.sock"  # a folder with a short path
        # What containers see, and what stands in its place here.
        self.stand_ins = {
            "0.0.0.0:8000": address,
            "/run/postgresql": f"{self.postgresql.folder}&port={self.postgresql.port}",
            "/run/valkey/valkey.sock": str(self.socket),
            "/data/valkey.sock": str(self.socket),
        }
        program, *flags = self.command_of("valkey")
        valkey = Server([find_program(program), *flags], folder, ready=self.socket.exists)
        self.valkey = stack.enter_context(valkey)

        self.certdash = Certdash(folder, stack)
        self.certdash.env["CERTDASH_LOG_FORMAT"] = "json"  # as the Dockerfile sets it
        self.certdash.env |= self.environment_of("web")
        own = [name for name, service in self.services.items() if "build" in service]
        self.processes = {name: self.start(name) for name in own}
        self.processes["web"].wait_until(self.is_ready)

    def localize(self, text):
        for inside, here in self.stand_ins.items():
            text = text.replace(inside, here)
        return text

    def command_of(self, name):
        return [self.localize(word) for word in self.services[name]["command"]]

    def environment_of(self, name):
        given = self.services[name]["environment"]
        # Each container has a /tmp of its own.
        liveness_file = given["CERTDASH_PULSE_FILE"].replace("/tmp/", f"{self.folder}/{name}-")
        return {k: self.localize(v) for k, v in given.items()} | {
            "CERTDASH_PULSE_FILE": liveness_file
        }

    def is_healthy(self, name, *flags):
        _, program, *arguments = map(self.localize, self.services[name]["healthcheck"]["test"])
        if program == "python":
            arguments[-1] = arguments[-1].replace("127.0.0.1:8000", self.stand_ins["0.0.0.0:8000"])
            return subprocess.run([sys.executable, *arguments], capture_output=True).returncode == 0
        assert program == "certdash"
        return self.certdash(*arguments, *flags, env=self.environment_of(name)).returncode == 0

    def start(self, name):
        return self.certdash.start(*self.command_of(name), env=self.environment_of(name))

    def is_ready(self):
        return answers(f"{self.url}/readyz")

    def query(self, sql, *parameters):
        return self.postgresql.query(sql, *parameters, url=self.database)


@contextmanager
def composed(folder, cluster_flag, **settings):
    """`cluster_flag` is added to the web command, as the manual's override file adds it."""
    with ExitStack() as stack:
        yield Composed(folder, stack, cluster_flag, settings)
