"""Test programs that conda-forge lacks: on PATH, or else Debian's, unpacked into the cache."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.realnode import packages


def has_package(name):
    options = f"-oDir::State::Lists={packages.apt_folder().name}/lists"
    return bool(subprocess.run(["apt-cache", options, "show", name], capture_output=True).stdout)


def promtool():
    def fill(folder):
        # Debian 13 split it off from the server.
        name = "promtool" if has_package("promtool") else "prometheus"
        with TemporaryDirectory() as work:
            packages.download(work, [name])
            packages.extract(Path(work).glob("*.deb"), work)
            shutil.move(Path(work, "usr/bin/promtool"), folder)

    return shutil.which("promtool") or packages.cached("promtool", (), fill) / "promtool"


def pgbouncer():
    """The program, and the environment in which it finds its libraries."""

    def fill(folder):
        with TemporaryDirectory() as work:
            packages.download_dependencies(Path(work), ["pgbouncer"])
            packages.extract(Path(work).glob("*.deb"), folder)

    if found := shutil.which("pgbouncer"):
        return Path(found), {}
    folder = packages.cached("pgbouncer", (), fill)
    libraries = ":".join(map(str, folder.glob("usr/lib/*-linux-*")))
    return folder / "usr/sbin/pgbouncer", {"LD_LIBRARY_PATH": libraries}
