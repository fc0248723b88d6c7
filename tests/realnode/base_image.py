"""What the Dockerfile needs from the network, fetched ahead so that it builds without one.

The base stands in for python:3-slim. It has Debian's apt and conda-forge's build of that Python.
"""

import hashlib
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

from certdash.runtime.processes.programs import cache_folder
from tests.fixtures.commands import ROOT
from tests.realnode import packages
from tests.realnode.image import write_image

BASE = "lab.invalid/python:slim"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
PYTHON = re.search(r"^ARG BASE=python:([\d.]+)-slim$", DOCKERFILE, re.M)[1]
ADDED = re.search(r"--no-install-recommends ([\w -]+\w)", DOCKERFILE)[1].split()
DEBIAN = (
    "apt",
    "base-files",
    "base-passwd",
    "coreutils",
    "dash",
    "diffutils",
    "libc-bin",
    "passwd",
)
# Under /usr. Every byte is copied and hashed several times on its way to the node.
UNUSED = """share/doc share/info share/locale share/man share/perl lib/*/gconv lib/*/perl
    local/include local/man local/share/terminfo local/lib/libpython*
    local/lib/*tcl* local/lib/*tk*"""
ENV = (
    "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "PYTHONTZPATH=/usr/local/share/zoneinfo",
)


def prepared():
    """A folder with base.tar, and with the debs/ and wheels/ that its apt and pip install from."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = re.search(r'"\.\[(.+)\]"', DOCKERFILE)[1].split(",")
    requirements = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    for extra in extras:
        requirements += project["project"]["optional-dependencies"][extra]
    lock = ROOT / "requirements.lock"

    def fill(folder):
        root = folder / "root"
        add_debian(root, folder / "debs")
        install = [sys.executable, "-m", "certdash.runtime.processes.conda", f"python {PYTHON}.*"]
        subprocess.run([*install, root / "usr/local", cache_folder()], check=True)
        pip = [sys.executable, "-m", "pip", "--python", root / "usr/local/bin/python", "download"]
        options = ["--quiet", "--constraint", lock, "--dest", folder / "wheels"]
        subprocess.run([*pip, *options, *requirements], check=True)
        (root / "etc/pip.conf").write_text("[global]\nno-index = yes\nfind-links = /mnt/wheels\n")
        unused = [path for pattern in UNUSED.split() for path in root.glob(f"usr/{pattern}")]
        subprocess.run(["rm", "-rf", *unused], check=True)
        subprocess.run(["tar", "-cf", folder / "layer.tar", "-C", root, "."], check=True)
        write_image(folder / "base.tar", BASE, (folder / "layer.tar").read_bytes(), ENV)
        (folder / "layer.tar").unlink()
        shutil.rmtree(root)

    inputs = PYTHON, ADDED, requirements, lock.read_text(), Path(__file__).read_text()
    return packages.cached("base", inputs, fill)


def add_debian(root, repository):
    """Unpacked and never configured. What the Dockerfile installs goes in the repository."""
    repository.mkdir()
    index, status = [], []
    with TemporaryDirectory() as work:
        packages.download_dependencies(Path(work), [*DEBIAN, *ADDED], installed="/dev/null")
        for package in sorted(Path(work).glob("*.deb")):
            name = package.name.partition("_")[0]
            fields = subprocess.check_output(["dpkg-deb", "--field", package], text=True)
            if name in ADDED:
                content = package.read_bytes()
                (repository / f"{name}.deb").write_bytes(content)
                fields += f"Filename: ./{name}.deb\nSize: {len(content)}\n"
                index.append(f"{fields}SHA256: {hashlib.sha256(content).hexdigest()}\n")
            else:
                packages.extract([package], root)
                status.append(f"{fields}Status: install ok installed\n")
    (repository / "Packages").write_text("\n".join(index))
    (root / "var/lib/dpkg/status").write_text("\n".join(status))
    (root / "etc/apt/sources.list").write_text("deb [trusted=yes] file:/mnt/debs ./\n")
    for name in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
