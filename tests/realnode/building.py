"""Builds the Dockerfile with buildah, inside the node's namespaces and so with no network."""

import os
import subprocess
from tempfile import TemporaryDirectory

from certdash.runtime.processes.programs import PACKAGES, cache_folder, fetch_program
from tests.fixtures.commands import ROOT
from tests.realnode import base_image, packages
from tests.realnode.isolation import is_isolated

REPOSITORY, TAG = "lab.invalid/certdash", "test"


def mounts():
    """What the build would download, by its path in the build. The first call needs the network."""
    base = base_image.prepared()
    found = {"/mnt/wheels": base / "wheels", "/mnt/debs": base / "debs"}
    for name in ("sops", "kubeseal"):
        prefix = cache_folder() / "programs" / PACKAGES[name]
        fetch_program(name, prefix)
        found[f"/cache/programs/{prefix.name}"] = prefix
    return found


def context():
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"]
    for name in ("Dockerfile", *allowed):
        for path in (ROOT / name, *sorted((ROOT / name).rglob("*"))):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.relative_to(ROOT), path.read_bytes()


def built_image():
    """The archive, which is built again only if a file in it has changed."""
    inputs = base_image.prepared().name, list(context())
    return packages.cached("image", inputs, build) / "image.tar"


def build(folder):
    assert is_isolated(), "buildah must not run outside the namespaces of isolation.py."
    tools = packages.unpacked()
    # buildah runs itself again without LD_LIBRARY_PATH. The namespaces have their own /etc.
    subprocess.run(["/sbin/ldconfig", "-X", *tools.glob("**/lib/*-linux-gnu")], check=True)
    with TemporaryDirectory(dir="/var/lib") as store:

        def buildah(verb, *arguments):
            storage = [f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=overlay"]
            policy = f"--signature-policy={tools}/etc/containers/policy.json"
            command = [packages.program("buildah"), *storage, verb, policy, *arguments]
            env = {"PATH": os.defpath, "HOME": store, "TMPDIR": store}
            subprocess.run(command, env=env, check=True)

        buildah("pull", "--quiet", f"docker-archive:{base_image.prepared()}/base.tar")
        buildah(
            "build",
            "--pull-never",
            "--isolation=chroot",
            "--format=docker",
            f"--build-arg=BASE={base_image.BASE}",
            *(f"--volume={source}:{target}:ro" for target, source in mounts().items()),
            f"--tag=docker-archive:{folder}/image.tar:{REPOSITORY}:{TAG}",
            ROOT,
        )
