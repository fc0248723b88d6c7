"""Debian's container runtime, buildah and nginx, unpacked into the cache and never installed."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from certdash.runtime.processes.programs import cache_folder

PACKAGES = ("containerd", "runc", "containernetworking-plugins", "nginx", "busybox-static")
BUILDAH = ("buildah", "golang-github-containers-common")
KEPT_VERSIONS = 2


def cached(name, inputs, fill):
    """A folder that `fill` fills once for these inputs."""
    versions = cache_folder() / "realnode" / name
    folder = versions / hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    if folder.exists():
        return folder
    versions.mkdir(parents=True, exist_ok=True)
    with versions.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"Preparing the real node's {name}, once...", file=sys.stderr, flush=True)
            newest_first = sorted(versions.iterdir(), key=lambda each: -each.stat().st_mtime)
            for old in newest_first[KEPT_VERSIONS - 1 :]:
                shutil.rmtree(old)
            with TemporaryDirectory(dir=versions) as work:
                (made := Path(work, "made")).mkdir()
                fill(made)
                made.rename(folder)
    return folder


@cache
def apt_folder():
    """Package lists of its own, since the machine's may be missing or out of date."""
    work = TemporaryDirectory()
    Path(work.name, "lists/partial").mkdir(parents=True)
    apt_get(work.name, "update")
    return work


def apt_get(work, *arguments, **options):
    settings = (f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}", "APT::Sandbox::User=root")
    command = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings), *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


def download(folder, names):
    apt_get(apt_folder().name, "download", *names, cwd=folder)


def download_dependencies(folder, names, installed="/var/lib/dpkg/status"):
    """With the packages themselves, less whatever that status file lists."""
    (folder / "partial").mkdir()
    options = [f"-oDir::Cache::Archives={folder}", f"-oDir::State::status={installed}"]
    options += ["-oDebug::NoLocking=true", "--download-only", "--no-install-recommends"]
    apt_get(apt_folder().name, "install", *options, *names)


def extract(packages, folder):
    for package in packages:
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


def unpacked():
    """The folder that holds their files. The first call needs the network."""

    def fill(folder):
        with TemporaryDirectory() as work:
            download_dependencies(Path(work), BUILDAH)
            download(work, PACKAGES + BUILDAH)
            extract(Path(work).glob("*.deb"), folder)

    return cached("programs", (PACKAGES, BUILDAH), fill)


def program(name):
    """Debian's releases differ in which of these folders they use."""
    paths = (unpacked() / folder / name for folder in ("usr/bin", "usr/sbin", "bin"))
    return next(path for path in paths if path.exists())
