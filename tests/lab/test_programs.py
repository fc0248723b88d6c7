"""Fetching runs the real installer, against a channel in a local folder."""

import hashlib
import io
import json
import subprocess
import sys
import tarfile

import pytest
from rattler import Subdir

from certdash.errors import CertdashError
from certdash.runtime.processes.programs import find_program
from tests.fixtures.commands import ROOT


def publish(channel, name):
    index = {"name": name, "version": "1", "build": "0", "build_number": 0, "depends": []}
    script = b"#!/bin/sh\necho from the channel\n"
    listed = {"_path": f"bin/{name}", "path_type": "hardlink"}
    files = {
        "info/index.json": json.dumps(index).encode(),
        "info/paths.json": json.dumps({"paths": [listed], "paths_version": 1}).encode(),
        f"bin/{name}": script,
    }
    for subdir in ("noarch", str(Subdir.current())):
        (channel / subdir).mkdir(parents=True)
        (channel / subdir / "repodata.json").write_text("{}")
    package = channel / subdir / f"{name}-1-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    record = index | {"sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    package.with_name("repodata.json").write_text(json.dumps({"packages": {package.name: record}}))


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    publish(tmp_path / "channel", "etcd")
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CERTDASH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CERTDASH_CONDA_CHANNEL", (tmp_path / "channel").as_uri())


def test_a_program_on_path_is_preferred(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/etcd").touch(0o755)

    assert find_program("etcd") == tmp_path / "bin/etcd"
    assert not (tmp_path / "cache").exists()


def test_callers_that_start_together_fetch_once(tmp_path):
    command = [sys.executable, "-m", "certdash.runtime.processes.programs", "etcd"]
    callers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    said = "".join(caller.communicate()[1] for caller in callers)

    assert [caller.returncode for caller in callers] == [0, 0, 0], said
    assert said.count("Fetching etcd") == 1
    assert subprocess.check_output([find_program("etcd")]) == b"from the channel\n"


def test_an_interrupted_fetch_is_done_again(tmp_path):
    half = tmp_path / "cache/programs/etcd/bin/etcd"
    half.parent.mkdir(parents=True)
    half.touch()

    assert subprocess.check_output([find_program("etcd")]) == b"from the channel\n"


def test_a_failed_fetch_is_one_sentence():
    with pytest.raises(
        CertdashError, match=r"^vault is not on PATH and could not be fetched .*\.$"
    ):
        find_program("vault")


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").touch()

    with pytest.raises(CertdashError, match="set CERTDASH_CACHE"):
        find_program("etcd")
