"""Small images, written as archives so that no registry is needed."""

import hashlib
import io
import json
import os
import re
import subprocess
import tarfile

from tests.realnode import packages

IMAGE = "lab.invalid/nginx:1"


def add(archive, name, content=b"", **fields):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    for field, value in fields.items():
        setattr(member, field, value)
    archive.addfile(member, io.BytesIO(content))


def layer(program):
    """The program with its libraries, and busybox."""
    busybox = packages.program("busybox")
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as files:
        files.add(program, f"bin/{program.name}")
        linked = subprocess.check_output(["ldd", program], text=True)
        for name, path in re.findall(r"(?:(\S+) => )?(/\S+)", linked):
            files.add(path, f"lib/{name}" if name else path)
        files.add(busybox, "bin/busybox")
        for name in set(subprocess.check_output([busybox, "--list"], text=True).split()):
            if name != "busybox":
                add(files, f"bin/{name}", type=tarfile.SYMTYPE, linkname="busybox")
        add(files, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
        add(files, "etc/group", b"root:x:0:\n")
        for name in ("tmp", "var/log/nginx", "var/lib/nginx"):
            add(files, name, type=tarfile.DIRTYPE, mode=0o1777)
    return content.getvalue()


def write_image(path, name, files, env=("PATH=/bin",)):
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": {"Env": env, "Cmd": ["sleep", "infinity"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(files).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        add(archive, "layer.tar", files)
        add(archive, "config.json", json.dumps(config).encode())
        add(archive, "manifest.json", json.dumps(manifest).encode())
