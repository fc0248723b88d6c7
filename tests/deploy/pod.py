"""Runs a pod's containers as local processes, with the arguments and variables of its spec."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from certdash.lab.processes import Server, free_port
from certdash.runtime.processes.programs import find_program
from tests.fixtures.commands import answers

# The one thing that cannot be had outside a container: the token's fixed path.
ENTRYPOINT = """
import os, pathlib, sys
from certdash.cli.main import main
from certdash.kube import kubeconfig
kubeconfig.SERVICE_ACCOUNT = pathlib.Path(os.environ["SERVICE_ACCOUNT"])
sys.exit(main())
"""


def run_pod(certdash, lab, pod):
    """Returns once it is Ready. `certdash(...)` then acts as `kubectl exec` would."""
    namespace, spec = pod["metadata"]["namespace"], pod["spec"]
    root = Path(certdash.stack.enter_context(tempfile.TemporaryDirectory()))
    address = f"127.0.0.1:{free_port()}"
    stand_ins = {"/run/valkey": str(root), "/data/": f"{root}/", "0.0.0.0:8000": address}
    stand_ins["/etc/certdash/configuration"] = str(root)

    def localize(text):
        if text.startswith("/tmp/"):
            return str(root / text.removeprefix("/tmp/"))
        for inside, here in stand_ins.items():
            text = text.replace(inside, here)
        return text

    def value_of(variable):
        if "valueFrom" not in variable:
            return localize(variable.get("value", ""))
        source = variable["valueFrom"]["secretKeyRef"]
        return lab.secret_data(namespace, source["name"])[source["key"]].decode()

    (root / "token").write_text(lab.token_of(namespace, spec["serviceAccountName"]))
    (root / "namespace").write_text(namespace)
    for key, text in lab.get("ConfigMap", namespace, "certdash")["data"].items():
        (root / key).write_text(text)
    shutil.copy(lab.ca_file, root / "ca.crt")
    certdash.command = [sys.executable, "-c", ENTRYPOINT]
    certdash.env |= {
        "SERVICE_ACCOUNT": str(root),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": lab.url.rpartition(":")[2],
    }

    valkey, *containers = spec["containers"]
    program, *flags = map(localize, valkey["command"])
    certdash.stack.enter_context(Server([find_program(program), *flags], root))
    checks = []
    for container in containers:
        env = {variable["name"]: value_of(variable) for variable in container["env"]}
        server = certdash.start(*map(localize, container["args"]), env=env)
        if "readinessProbe" in container:
            web, probe = server, container["readinessProbe"]["httpGet"]["path"]
            certdash.env |= env
        else:
            _, *arguments = container["startupProbe"]["exec"]["command"]
            checks.append((server, partial(certdash, *arguments, env=env)))
    web.wait_until(lambda: answers(f"http://{address}{probe}"))
    for server, check in checks:
        server.wait_until(lambda check=check: check().returncode == 0)
