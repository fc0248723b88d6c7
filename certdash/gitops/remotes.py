"""Reads a branch and pushes a commit, with git. Nothing is checked out, so no file is acted on."""

import ipaddress
import os
import re
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from certdash.errors import UsageError
from certdash.gitops import tools, trees
from certdash.gitops.errors import GitError, Unavailable

URL = re.compile(
    r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w~][\w.~-]*){2,}", re.ASCII | re.I
)
BRANCH = re.compile(r"(?!.*(\.\.|/[./]|\.lock$|[./]$))\w[\w./+@-]*")
# GitHub and GitLab want these user names beside a token. Gitea takes any.
USERS = {"github": "x-access-token", "gitlab": "oauth2", "gitea": "certdash"}
PASSED_ON = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO")
PROXIES = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")
REJECTED = re.compile(r"could not read Username|Authentication failed|error: 40[13]")
UNTRUSTED = re.compile(r"certificate (verification failed|problem)|certificate subject name")
TRANSIENT = re.compile(r"error: (429|5\d\d)|Could not resolve|onnect|imed out|did not finish")


def check_url(url: str) -> str:
    """The address of a repository, without its .git."""
    url = url.strip().rstrip("/").removesuffix(".git")
    if not URL.fullmatch(url):
        raise UsageError(
            "Give the repository's address as https://HOST/OWNER/NAME, with no user or token in it."
        )
    if url.lower().startswith("http:") and not is_loopback(url):
        raise UsageError("The token is sent to this address, so it must begin with https://.")
    return url


def check_branch(name: str) -> str:
    if not BRANCH.fullmatch(name):
        raise UsageError(f"{name[:80]!r} is not the name of a branch.")
    return name


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@dataclass(frozen=True)
class Remote:
    name: str
    provider: str
    url: str
    branch: str
    token: str = field(repr=False)
    ca_pem: str = ""  # for a server whose CA is private

    def rejected(self) -> GitError:
        return GitError(
            f"The Git server rejected the token of repository {self.name}. An admin must give it "
            "one that may push branches and open pull requests."
        )

    def untrusted(self) -> GitError:
        return GitError(
            f"The TLS certificate of repository {self.name} is not trusted. An admin can add its "
            "CA to the repository, and must check its dates and names."
        )

    @contextmanager
    def folder(self) -> Iterator[tuple[Path, str]]:
        """A temporary folder, and the file in it that has the server's CA, if there is one."""
        with tempfile.TemporaryDirectory(prefix="certdash-git-") as name:
            if self.ca_pem:
                Path(name, "ca.pem").write_text(self.ca_pem)
            yield Path(name), f"{name}/ca.pem" if self.ca_pem else ""

    @contextmanager
    def clone(self) -> Iterator["Clone"]:
        with self.folder() as (folder, ca_file):
            yield Clone(self, folder, ca_file)


class Clone:
    def __init__(self, remote: Remote, folder: Path, ca_file: str) -> None:
        self.remote, self.folder, self.url = remote, folder, f"{remote.url}.git"
        self.commit, self.ref = "", f"refs/heads/{remote.branch}"
        self.entries: dict[str, tuple[str, str, int]] = {}  # path -> mode, blob and size
        basic = b64encode(f"{USERS[remote.provider]}:{remote.token}".encode()).decode()
        # In the environment, since every user of the machine can read a process's arguments.
        settings = {
            "http.extraHeader": f"Authorization: Basic {basic}",
            "http.followRedirects": "false",
            "user.name": "certdash",
            "user.email": "certdash@localhost",
            "maintenance.auto": "false",
        }
        passed = (*PASSED_ON, *(() if is_loopback(remote.url) else PROXIES))
        self.env = {name: os.environ[name] for name in passed if name in os.environ}
        self.env |= {"GIT_SSL_CAINFO": ca_file} if ca_file else {}
        self.env |= {"GIT_DIR": str(folder / "clone"), "GIT_CONFIG_COUNT": str(len(settings))}
        self.env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
        for number, (name, value) in enumerate(settings.items()):
            self.env |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        self.git("init", "--quiet", "--bare", "--template=")

    def git(self, *arguments: str, given: bytes = b"") -> bytes:
        done = tools.run("git", arguments, self.folder, given, self.env)
        if not done.returncode:
            return done.stdout
        said, remote = tools.complaint(done).replace(self.remote.token, "***"), self.remote
        if REJECTED.search(said):
            raise remote.rejected()
        if UNTRUSTED.search(said):
            raise remote.untrusted()
        if "couldn't find remote ref" in said:
            raise self.no_branch()
        if "error: 30" in said:
            raise GitError(
                f"Repository {remote.name} has moved. An admin must correct its address."
            )
        failure = Unavailable if TRANSIENT.search(said) else GitError
        raise failure(f"git {arguments[0]} failed for repository {remote.name} ({said}).")

    def no_branch(self) -> GitError:
        return GitError(
            f"Repository {self.remote.name} has no branch {self.remote.branch}. If it was renamed, "
            "an admin must correct the repository's settings."
        )

    def tip(self) -> str:
        """Of the branch, without fetching it."""
        if not (listing := self.git("ls-remote", self.url, self.ref).split()):
            raise self.no_branch()
        return listing[0].decode()

    def fetch(self) -> None:
        self.git("fetch", "--quiet", "--depth=1", "--no-tags", self.url, self.ref)
        self.commit = self.git("rev-parse", "FETCH_HEAD").decode().strip()
        for line in filter(None, self.git("ls-tree", "-rlz", self.commit).split(b"\0")):
            about, _, path = line.decode(errors="replace").partition("\t")
            mode, _, blob, size = about.split()
            if mode.startswith("100"):  # neither a link nor a submodule
                self.entries[path] = mode, blob, int(size)

    def blob(self, path: str) -> str:
        return self.entries[path][1] if path in self.entries else ""

    def files(self) -> dict[str, bytes]:
        sizes = {p: size for p, (_, _, size) in self.entries.items() if trees.is_wanted(p, size)}
        trees.check_size(sizes.values(), f"Repository {self.remote.name}")
        wanted = "".join(f"{self.blob(path)}\n" for path in sizes).encode()
        output, files, position = self.git("cat-file", "--batch", given=wanted), {}, 0
        for path, size in sizes.items():
            start = output.index(b"\n", position) + 1
            files[path], position = output[start : start + size], start + size + 1
        return files

    def store(self, content: bytes) -> str:
        return self.git("hash-object", "-w", "--stdin", given=content).decode().strip()

    def make_commit(self, files: trees.Files, message: str) -> str:
        self.git("read-tree", self.commit)
        for path, content in files.items():
            entry = f"{self.entries[path][0]} {self.store(content)}\t{path}\0"
            self.git("update-index", "-z", "--index-info", given=entry.encode())
        tree = self.git("write-tree").decode().strip()
        made = self.git("commit-tree", tree, "-p", self.commit, given=message.encode())
        return made.decode().strip()

    def push(self, commit: str, branch: str) -> None:
        """To a branch of certdash's own, where an interrupted attempt may have left a commit."""
        self.git("push", "--quiet", "--force", self.url, f"{commit}:refs/heads/{branch}")
