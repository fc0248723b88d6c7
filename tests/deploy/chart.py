"""Drives Helm."""

import json
import subprocess
from pathlib import Path

import yaml

from certdash.runtime.processes.programs import find_program

CHART = Path(__file__).parents[2] / "deploy/helm"
RULES = yaml.safe_load((CHART / "rules.yaml").read_text())


def helm(folder, *arguments, values=None):
    return subprocess.run(
        [find_program("helm"), *map(str, arguments), *(["--values=-"] if values else [])],
        input=json.dumps(values),
        env={"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")},
        capture_output=True,
        text=True,
    )


def render(folder, **values):
    done = helm(folder, "template", "certdash", CHART, "--namespace=certs", values=values)
    assert done.returncode == 0, done.stderr
    return [body for body in yaml.safe_load_all(done.stdout) if body]


def install(lab, namespace, **values):
    """Install or upgrade, and return the kubeconfig of the release's ServiceAccount."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    lab.ensure_namespace(namespace, labels=labels)
    command = ["upgrade", "--install", "--reset-values", "certdash", CHART, "-n", namespace]
    done = helm(lab.state, *command, values=values)
    assert done.returncode == 0, done.stderr
    scope = values.get("namespaces", [""])[-1]
    lab.wait_until_allowed(namespace, "certdash", RULES["read"]["namespaced"][0], scope)
    if rotation := values.get("rotation"):
        scope = rotation.get("namespaces", [scope])[-1]
        lab.wait_until_allowed(namespace, "certdash", RULES["rotate"]["namespaced"][0], scope)
    token = lab.token_of(namespace, "certdash")
    return lab.write_kubeconfig(lab.state / f"{namespace}.kubeconfig", token)


def rights(rules):
    return {
        (verb, group, resource)
        for rule in rules
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
