"""Pull requests on GitHub, GitLab and Gitea or Forgejo."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import requests

from certdash.gitops.errors import GitError, Unavailable
from certdash.gitops.remotes import Remote, is_loopback

TIMEOUT = 30
Json = dict[str, Any]


class PullRequest(NamedTuple):
    number: int
    state: str  # open, merged or closed
    head: str  # the commit that its branch is at


class Forge:
    """Every address is made from the one that an admin gave, and no redirect is followed."""

    def __init__(self, remote: Remote) -> None:
        self.remote, parts = remote, urlsplit(remote.url)
        self.server, self.project = f"{parts.scheme}://{parts.netloc}", parts.path.strip("/")

    @property
    def api(self) -> str:
        """The collection of the repository's pull requests."""
        raise NotImplementedError

    def page(self, number: int) -> str:
        raise NotImplementedError

    def find(self, branch: str) -> PullRequest | None:
        raise NotImplementedError

    def open(self, branch: str, title: str, description: str) -> PullRequest:
        body = {"head": branch, "base": self.remote.branch, "title": title, "body": description}
        return self.one("POST", "", body)

    def get(self, number: int) -> PullRequest:
        return self.one("GET", f"/{number}")

    def close(self, number: int) -> None:
        self.one("PATCH", f"/{number}", {"state": "closed"})

    def parse(self, answer: Json) -> PullRequest:
        state = "merged" if answer.get("merged_at") else answer["state"]
        return PullRequest(int(answer["number"]), state, answer["head"]["sha"])

    def one(self, method: str, path: str, body: Json | None = None) -> PullRequest:
        with self.understanding():
            return self.parse(self.call(method, path, body))

    def first(self, **query: str) -> PullRequest | None:
        with self.understanding():
            return next(map(self.parse, self.call("GET", "", query=query)), None)

    @contextmanager
    def understanding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise GitError(
                f"Repository {self.remote.name} does not answer as {type(self).__name__} does. "
                "An admin must check its provider and address."
            ) from None

    def authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.remote.token}"
        return request

    def call(self, method: str, path: str, body: Json | None = None, query: Any = None) -> Any:
        name = self.remote.name
        try:
            with requests.Session() as session, self.remote.folder() as (_, ca_file):
                session.trust_env = not is_loopback(self.remote.url)  # for a proxy
                reply = session.request(
                    method,
                    self.api + path,
                    params=query,
                    json=body,
                    auth=self.authorize,
                    timeout=TIMEOUT,
                    allow_redirects=False,
                    verify=ca_file or True,
                )
        except requests.exceptions.SSLError:
            raise self.remote.untrusted() from None
        except requests.RequestException as error:
            raise Unavailable(
                f"Repository {name} does not answer ({type(error).__name__})."
            ) from None
        status, headers = reply.status_code, reply.headers
        is_limited = "retry-after" in headers or headers.get("x-ratelimit-remaining") == "0"
        if status == 429 or status >= 500 or (status == 403 and is_limited):
            raise Unavailable(f"Repository {name} is busy or down (HTTP {status}).")
        if status in (401, 403):
            raise self.remote.rejected()
        if status >= 300:
            said = " ".join(reply.text.replace(self.remote.token, "***").split())[:200]
            raise GitError(
                f"Repository {name} refused a call about a pull request (HTTP {status}: {said}). "
                "An admin must check its address, provider and token."
            )
        return reply.json()


class GitHub(Forge):
    @property
    def api(self) -> str:
        host = urlsplit(self.server).netloc.lower()
        is_hosted = host == "github.com" or host.endswith(".ghe.com")
        root = f"https://api.{host}" if is_hosted else f"{self.server}/api/v3"
        return f"{root}/repos/{self.project}/pulls"

    def page(self, number: int) -> str:
        return f"{self.remote.url}/pull/{number}"

    def find(self, branch: str) -> PullRequest | None:
        return self.first(head=f"{self.project.partition('/')[0]}:{branch}", state="all")


class Gitea(Forge):
    @property
    def api(self) -> str:
        root, owner, name = self.remote.url.rsplit("/", 2)  # it may be served under a path
        return f"{root}/api/v1/repos/{owner}/{name}/pulls"

    def page(self, number: int) -> str:
        return f"{self.remote.url}/pulls/{number}"

    def find(self, branch: str) -> PullRequest | None:
        """It cannot filter by branch, but the one that is looked for is among the newest."""
        with self.understanding():
            newest = self.call("GET", "", query={"state": "all", "limit": 50})
            return next((self.parse(e) for e in newest if e["head"]["label"] == branch), None)


class GitLab(Forge):
    @property
    def api(self) -> str:
        return f"{self.server}/api/v4/projects/{quote(self.project, safe='')}/merge_requests"

    def page(self, number: int) -> str:
        return f"{self.remote.url}/-/merge_requests/{number}"

    def find(self, branch: str) -> PullRequest | None:
        return self.first(source_branch=branch, state="all")

    def open(self, branch: str, title: str, description: str) -> PullRequest:
        branches = {"source_branch": branch, "target_branch": self.remote.branch}
        return self.one("POST", "", branches | {"title": title, "description": description})

    def close(self, number: int) -> None:
        self.one("PUT", f"/{number}", {"state_event": "close"})

    def parse(self, answer: Json) -> PullRequest:
        # It is "locked" for a moment while it is merged.
        state = answer["state"] if answer["state"] in ("merged", "closed") else "open"
        return PullRequest(int(answer["iid"]), state, answer["sha"] or "")


FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}


def forge_of(remote: Remote) -> Forge:
    return FORGES[remote.provider](remote)
