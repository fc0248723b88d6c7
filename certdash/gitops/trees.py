"""The files of a checkout or a commit, and the namespaces in which each is applied."""

import os
import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from certdash.discovery.documents import Unparsable, documents
from certdash.discovery.objects import Json, text, texts
from certdash.errors import CertdashError
from certdash.gitops.manifests import BOM, decode

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
MANIFESTS = (".yaml", ".yml", ".json")
TEMPLATES = (".tpl", ".tmpl", ".gotmpl", ".j2", ".jinja", ".jsonnet", ".libsonnet", ".cue", ".tf")
PUBLIC_KEYS = ".asc"
INCLUDES = ("resources", "bases", "components", "patches.path", "patchesStrategicMerge")
LARGEST_FILE, LARGEST_TREE = 8 * 2**20, 256 * 2**20
# Kustomizations that include each other under ever new names would never end.
MOST_USES, LONGEST_NAME = 500_000, 253
NEVER_RENAMED = ("CustomResourceDefinition", "APIService")

Files = Mapping[str, bytes]


class Root(NamedTuple):
    """A folder that something applies."""

    path: str
    namespace: str = ""  # replaces what the manifests say, as Flux's targetNamespace does
    default_namespace: str = ""  # for those that say nothing, as Argo CD's destination is
    prefix: str = ""  # of every name
    suffix: str = ""

    def within(self, settings: Any) -> "Root":
        """What an outer kustomization says comes last, and so counts or goes outside."""
        return self._replace(
            namespace=self.namespace or text(settings, "namespace"),
            prefix=(self.prefix + text(settings, "namePrefix"))[:LONGEST_NAME],
            suffix=(text(settings, "nameSuffix") + self.suffix)[:LONGEST_NAME],
        )


def is_wanted(path: str, size: int) -> bool:
    is_known = path.lower().endswith((*MANIFESTS, *TEMPLATES, PUBLIC_KEYS))
    return size <= LARGEST_FILE and (is_known or posixpath.basename(path) in KUSTOMIZATIONS)


def is_within(path: str, folder: str) -> bool:
    return folder in ("", ".", path) or path.startswith(f"{folder}/")


def check_size(sizes: Iterable[int], where: object) -> None:
    if sum(sizes) > LARGEST_TREE:
        raise CertdashError(f"{where} has more than {LARGEST_TREE >> 20} MiB of manifests.")


def read_folder(folder: Path) -> dict[str, bytes]:
    """Links are not followed, since they may lead out of the checkout."""

    def refuse(error: OSError) -> None:
        raise error

    sizes = {}
    try:
        for parent, folders, names in os.walk(folder, onerror=refuse):
            folders[:] = [name for name in folders if name != ".git"]
            for path in (Path(parent, name) for name in names):
                is_file = path.is_file() and not path.is_symlink()
                if is_file and is_wanted(path.name, size := path.stat().st_size):
                    sizes[path] = size
        check_size(sizes.values(), folder)
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in sizes}
    except OSError as error:
        raise CertdashError(f"{error.filename} cannot be read: {error.strerror}.") from None


def write_folder(folder: Path, files: Files) -> None:
    """Each file is replaced whole, and only once all have been written out."""
    drafts: dict[Path, Path] = {}
    try:
        for name, content in files.items():
            path = folder / name
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
                drafts[path] = Path(draft.name)
                draft.write(content)
            drafts[path].chmod(path.stat().st_mode)
        for path, written in drafts.items():
            written.replace(path)
    except OSError as error:
        raise CertdashError(f"{path} cannot be written: {error.strerror}.") from None
    finally:
        for written in drafts.values():
            written.unlink(missing_ok=True)


def loaded(content: bytes) -> list[Any]:
    """Its documents, or none if it has no valid ones."""
    with suppress(Unparsable):
        return list(documents(decode(content)[0].removeprefix(BOM)))
    return []


class Layout:
    """Follows kustomizations from the roots down. Without roots, every folder may be one."""

    def __init__(self, files: Files, roots: Iterable[Root] = ()) -> None:
        self.files = files
        self.children: dict[str, set[str]] = defaultdict(set)
        self.kustomizations: dict[str, str] = {}  # by folder
        for path in files:
            if posixpath.basename(path) in KUSTOMIZATIONS:
                self.kustomizations[posixpath.dirname(path) or "."] = path
            while path != ".":
                self.children[parent := posixpath.dirname(path) or "."].add(path)
                path = parent
        self.settings = {folder: loaded(files[p]) for folder, p in self.kustomizations.items()}
        # For each file, the ways in which it is applied.
        self.uses: dict[str, set[Root]] = defaultdict(set)
        self.follow(list(roots) or self.outermost())

    def outermost(self) -> list[Root]:
        included = {path for folder in self.settings for path in self.included_by(folder)}
        return [Root(path) for path in (*self.settings, *self.files) if path not in included]

    def included_by(self, folder: str) -> Iterator[str]:
        for name in texts(self.settings[folder], *INCLUDES):
            yield posixpath.normpath(posixpath.join(folder, name))
        # KSOPS and the like name the encrypted files in a generator's own file.
        for name in texts(self.settings[folder], "generators"):
            generator = self.files.get(posixpath.normpath(posixpath.join(folder, name)), b"")
            for file in texts(loaded(generator), "files"):
                yield posixpath.normpath(posixpath.join(folder, file))

    def follow(self, pending: list[Root]) -> None:
        seen = set()
        while pending:
            if (root := pending.pop()) in seen:
                continue
            seen.add(root)
            if len(seen) > MOST_USES:
                raise CertdashError(f"The kustomizations include over {MOST_USES:,} files in all.")
            path = posixpath.normpath(root.path.lstrip("/"))
            if path in self.files:
                self.uses[path].add(root._replace(path=""))
            elif path in self.settings:
                root = root.within(self.settings[path])
                pending += [root._replace(path=each) for each in self.included_by(path)]
                pending.append(root._replace(path=self.kustomizations[path]))
            else:
                pending += [root._replace(path=each) for each in self.children.get(path, ())]

    def places(self, path: str, item: Json) -> set[tuple[str, str]]:
        """Each namespace and name that an object of this file gets, with "" where nothing says."""
        stated, name = text(item, "metadata.namespace"), text(item, "metadata.name")
        is_renamed = text(item, "kind") not in NEVER_RENAMED
        return {
            (
                use.namespace or stated or use.default_namespace,
                f"{use.prefix}{name}{use.suffix}" if is_renamed else name,
            )
            for use in self.uses.get(path, ())
        }

    def written_names(self, path: str, name: str) -> set[str]:
        """What this file may call an object that has this name in the cluster."""
        return {name.removeprefix(use.prefix).removesuffix(use.suffix) for use in self.uses[path]}
