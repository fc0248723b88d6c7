"""Encrypts an edited SOPS file to its own recipients, with their public keys alone.

Without a private key the old data key is out of reach, so every encrypted value is encrypted anew.
Those that do not change are taken from the cluster.
"""

import json
import re
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from certdash.discovery.documents import Unparsable
from certdash.discovery.objects import Json, nodes, text, texts
from certdash.discovery.snapshot import Ref
from certdash.gitops import tools
from certdash.gitops.definitions import objects_in
from certdash.gitops.errors import CannotEdit
from certdash.gitops.manifests import BOM, Field, Manifest
from certdash.gitops.trees import PUBLIC_KEYS, Files
from certdash.text import listed

CIPHERTEXT = re.compile(r"ENC\[AES256_GCM,data:([^,]*),iv:[^,]+,tag:[^,]+,type:(\w+)\]")
# These would need credentials, and would send them to whatever address the file names.
SERVICES = ("kms", "gcp_kms", "azure_kv", "hc_vault", "hckms")
SELECTORS = ("unencrypted_suffix", "encrypted_suffix", "unencrypted_regex", "encrypted_regex")
COMMENT_SELECTORS = ("unencrypted_comment_regex", "encrypted_comment_regex")
# The fields of its metadata that belong to one encryption.
RENEWED = ("enc", "created_at", "lastmodified", "mac")
PGP_KEY = re.compile(
    rb"BEGIN PGP PUBLIC KEY BLOCK-----\s+(?:[\w-]+: [^\n]*\n\s*)*"
    rb"([\w+/\s]+={0,2}?)\s*(?:=\S{4}\s+)?-----END"
)

# For an object of the file and its place there, the object in the cluster; {} if that is gone, and
# None if it may not be read.
Live = Callable[[Field, Json], Json | None]


def encrypted_fields(manifest: Manifest) -> dict[Field, re.Match[str]]:
    values = ((at, value) for at, value in manifest.values.items() if at[1:2] != ("sops",))
    return {at: found for at, value in values if (found := CIPHERTEXT.fullmatch(value))}


def has_encrypted_comments(manifest: Manifest) -> bool:
    return "#ENC[AES256_GCM," in manifest.text


def last_modified(manifest: Manifest) -> str:
    return text(manifest.documents, "sops.lastmodified")


def from_cluster(manifest: Manifest, ref: Ref, read: Live) -> dict[Field, str]:
    """The clear text of each value that is still encrypted."""
    clear, items = {}, dict(objects_in(manifest))
    for field, ciphertext in encrypted_fields(manifest).items():
        at = next((field[:n] for n in range(len(field)) if field[:n] in items), field[:1])
        item, inner = items.get(at, {}), field[len(at) :]
        kind, name = text(item, "kind"), text(item, "metadata.name")
        is_text = kind in ("Secret", "ConfigMap", ref.kind) and ciphertext[2] == "str"
        if not is_text or (live := read(at, item)) is None:
            raise CannotEdit(
                "not-editable",
                f"{manifest.path} has encrypted values that are not text in a Secret or ConfigMap "
                f"beside {ref}, so certdash cannot encrypt it again. Give it a file of its own.",
            )
        spellings = live_spellings(live, kind, inner)
        if (value := next((e for e in spellings if may_be(ciphertext, e.encode())), None)) is None:
            raise CannotEdit(
                "git-differs",
                f"{manifest.path} has a value for {'.'.join(map(str, inner))} that {kind} {name} "
                "does not have in the cluster, and encrypting the file again would lose it. "
                "Let the cluster catch up with Git first.",
            )
        clear[field] = value
    return clear


def may_be(ciphertext: re.Match[str], clear: bytes) -> bool:
    """The cipher keeps a value's length, which is all that can be compared without its key."""
    return len(ciphertext[1].rstrip("=")) * 3 // 4 == len(clear)


def may_hold(ciphertext: re.Match[str], value: bytes, is_base64: bool) -> bool:
    spellings = map(str.encode, wrappings(b64encode(value).decode())) if is_base64 else [value]
    return any(may_be(ciphertext, each) for each in spellings)


def wrappings(encoded: str) -> Iterator[str]:
    """As `base64` prints it, too: wrapped, or with a last newline."""
    for width in (len(encoded) or 1, 76, 64):
        wrapped = "\n".join(encoded[at : at + width] for at in range(0, len(encoded), width))
        yield from (wrapped, f"{wrapped}\n")


def live_spellings(live: Json, kind: str, inner: Field) -> Iterator[str]:
    is_string_data = (kind, inner[0]) == ("Secret", "stringData")
    node: Any = live
    with suppress(LookupError, TypeError, UnicodeError):
        for name in ("data", *inner[1:]) if is_string_data else inner:
            node = node[name]
        if is_string_data:
            yield b64decode(node).decode()
        elif (kind, inner[0]) in (("Secret", "data"), ("ConfigMap", "binaryData")):
            yield from wrappings(node)
        elif isinstance(node, str):
            yield node


def encrypt(clear: Manifest, files: Files) -> Manifest:
    """`clear` still has the file's sops block, which says how."""
    metadata = nodes(clear.documents, "sops")[0]
    bare = clear.edited({(number, "sops"): None for number in range(len(clear.documents))})
    form = "json" if clear.is_json else "yaml"
    options = ["--input-type", form, "--output-type", form, "--filename-override", "manifest"]
    with tempfile.TemporaryDirectory(prefix="certdash-sops-") as name:
        folder = Path(name)  # it gets public keys only
        rules = {"creation_rules": [creation_rule(clear.path, metadata)]}
        (folder / ".sops.yaml").write_text(json.dumps(rules))
        if texts(metadata, "pgp.fp", "key_groups.pgp.fp"):
            (folder / "pubring.gpg").write_bytes(b"".join(pgp_keys(files)))
        env = {"SOPS_DISABLE_VERSION_CHECK": "true", "GNUPGHOME": name}
        source = bare.text.removeprefix(BOM).encode()
        done = tools.run("sops", ["encrypt", *options], folder, source, env)
    if done.returncode:
        raise CannotEdit("not-editable", f"sops cannot encrypt {clear.path}: {why(done.stderr)}")
    try:
        return with_ciphertext(clear, Manifest.read(clear.path, done.stdout))
    except (Unparsable, KeyError):
        message = f"sops changed the structure of {clear.path}; encrypt it with a current sops."
        raise CannotEdit("not-editable", message) from None


def why(stderr: bytes) -> str:
    """In certdash's words, since those of sops may quote the clear text."""
    if b"pgp" in stderr.lower():
        return f"add each PGP recipient's public key to the repository, in a {PUBLIC_KEYS} file."
    if b"age" in stderr.lower().replace(b"message", b""):
        return "one of its age recipients is not valid, or needs a plugin."
    return "check that sops can decrypt and encrypt the file as it is."


def creation_rule(path: str, metadata: Json) -> Json:
    groups = nodes(metadata, "key_groups") or [metadata]
    if services := [name for name in SERVICES if nodes(groups, name)]:
        raise CannotEdit(
            "not-editable",
            f"{path} is encrypted with {listed(services)}, which needs credentials. certdash "
            "encrypts only to age and PGP public keys, so edit this file with sops yourself.",
        )
    rule: Json = {k: metadata[k] for k in (*SELECTORS, *COMMENT_SELECTORS) if metadata.get(k)}
    rule["key_groups"] = [
        {"age": texts(group, "age.recipient"), "pgp": texts(group, "pgp.fp")} for group in groups
    ]
    rule["mac_only_encrypted"] = metadata.get("mac_only_encrypted") == "true"
    if (threshold := text(metadata, "shamir_threshold")).isdecimal():
        rule["shamir_threshold"] = int(threshold)
    return rule


def pgp_keys(files: Files) -> Iterable[bytes]:
    """sops picks from them by fingerprint, so a stranger's key among them does no harm."""
    armoured = (content for path, content in files.items() if path.lower().endswith(PUBLIC_KEYS))
    for body in (found for content in armoured for found in PGP_KEY.findall(content)):
        with suppress(ValueError):
            yield b64decode(body + b"==")


def with_ciphertext(clear: Manifest, output: Manifest) -> Manifest:
    """sops lays a file out anew, so only its values are taken over."""
    # It leaves out empty documents.
    numbers = [n for n, each in enumerate(clear.documents) if isinstance(each, dict)]
    theirs = [n for n, each in enumerate(output.documents) if set(each or ()) - {"sops"}]
    renumbered = dict(zip(theirs, numbers, strict=False))
    new = {
        (renumbered[int(at[0])], *at[1:]): value
        for at, value in output.values.items()
        if at[0] in renumbered
    }
    changes: dict[Field, str] = {}
    for at, value in clear.values.items():
        if at[1:2] != ("sops",):
            if CIPHERTEXT.fullmatch(new.get(at, "")):
                changes[at] = new[at]
        elif at[-1] in RENEWED:
            changes[at] = new[at]
        elif at[-1] in ("recipient", "fp") and new[at] != value:
            raise KeyError(at)
    return clear.edited(changes)
