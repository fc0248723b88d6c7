"""Gives an object new values in its file, which is plain, encrypted with SOPS, or sealed."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from certdash.discovery.objects import Json, nodes, texts
from certdash.discovery.snapshot import Ref
from certdash.gitops import fields, sealing, sops
from certdash.gitops.definitions import PLACEHOLDER, Definition, Tree, generated
from certdash.gitops.errors import CannotEdit
from certdash.gitops.manifests import Field, Manifest
from certdash.pki.reading import Contents, read_value

APPLIERS = ("kustomize-controller", "argocd-controller")


class Change(NamedTuple):
    """None is a key that is absent."""

    ref: Ref
    definition: Definition
    before: Mapping[str, bytes | None]
    after: Mapping[str, bytes | None]
    truststores: Collection[str] = ()  # the keys whose new value was opened, and has no private key


@dataclass
class Editor:
    tree: Tree
    read: Callable[[Ref], dict | None]  # the object as the cluster has it
    sealing_certificate: Callable[[], bytes]
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # these need confirmation

    def apply(self, changes: Iterable[Change]) -> dict[str, bytes]:
        """The files that differ afterwards."""
        by_file: dict[str, list[Change]] = {}
        for change in changes:
            by_file.setdefault(change.definition.path, []).append(change)
        edited = {path: self.edit(path, own).content for path, own in by_file.items()}
        return {path: new for path, new in edited.items() if new != self.tree.files[path]}

    def edit(self, path: str, changes: list[Change]) -> Manifest:
        manifest = Manifest.read(path, self.tree.files[path])
        # The fields that must not end up in clear.
        private: dict[Field, Ref] = {}
        were_encrypted = sops.encrypted_fields(manifest)
        for change in changes:
            ref, at = change.ref, change.definition.at
            if change.definition.form == "sealed":
                check_sealed(manifest, change)
                certificate = self.sealing_certificate()
                manifest = sealing.with_sealed(manifest, at, ref, change.after, certificate)
                continue
            check_current(manifest, change)
            self.doubts += replaced_unseen(manifest, change)
            manifest, written = fields.with_values(manifest, at, ref.kind, change.after)
            unknown = written.keys() - set(change.truststores)
            private |= {written[key]: ref for key in unknown if holds_key(change.after[key])}
        if any(change.definition.form == "sops" for change in changes):
            manifest = self.encrypted(manifest, changes)
        encrypted = sops.encrypted_fields(manifest)
        for at in private.keys() - encrypted.keys():
            raise CannotEdit(
                "git-plain-key",
                f"{path} does not encrypt {at[-1]} of {private[at]}, and certdash never writes a "
                "private key to a repository in clear. Encrypt it with SOPS, or make it a "
                "SealedSecret. A certificate or CA bundle alone can go into a plain manifest.",
            )
        if (were_encrypted.keys() & manifest.values.keys()) - encrypted.keys():
            message = f"The rules in the sops block of {path} would leave some values in clear."
            raise CannotEdit("not-editable", f"{message} Encrypt the file again with sops.")
        return manifest

    def encrypted(self, manifest: Manifest, changes: list[Change]) -> Manifest:
        ref, changed = changes[0].ref, {each.definition.at: each.ref for each in changes}
        sources = [self.read(ref)]

        def read(at: Field, item: Json) -> Json | None:
            if not (own := changed.get(at) or self.tree.beside(manifest.path, item, ref)):
                return None
            sources.append(self.read(own))
            return sources[-1] or {}

        if unchanged := sops.from_cluster(manifest, ref, read):
            self.notes.append(
                f"Every value in {manifest.path} is encrypted anew. Those that do not change are "
                "taken from the cluster."
            )
            if (applied := applied_at(sources)) and applied < sops.last_modified(manifest):
                self.doubts.append(
                    f"{manifest.path} was modified after it was last applied. If a value in it has "
                    "changed, that change will be lost, since certdash takes them from the cluster."
                )
        if sops.has_encrypted_comments(manifest):
            self.notes.append(
                f"The encrypted comments in {manifest.path} stay, but can be decrypted only in its "
                "earlier versions, since the file gets a new data key."
            )
        return sops.encrypt(manifest.edited(unchanged), self.tree.files)


def applied_at(found: list[dict | None]) -> str:
    """When Flux or Argo CD last changed any of these. Times in UTC compare as text."""
    writes = [e for e in nodes(found, "metadata.managedFields") if e.get("manager") in APPLIERS]
    return max(texts(writes, "time"), default="")


def holds_key(value: bytes | None) -> bool:
    found = read_value(value or b"")
    # A locked PKCS#12 file does not show whether it has one.
    return found.locked or shows_key(found) or b"PRIVATE KEY" in (value or b"")


def shows_key(found: Contents) -> bool:
    return found.has_key or bool(found.keystore and found.keystore.key_entries)


def check_current(manifest: Manifest, change: Change) -> None:
    """The file must hold what the cluster does, or the new value already."""
    ref, at = change.ref, change.definition.at
    for key, after in change.after.items():
        slots = fields.slots_of(manifest, at, ref.kind, key)
        spelt = manifest.values.get(slots[-1].field, "{{") if slots else ""
        if sops.CIPHERTEXT.fullmatch(spelt):
            continue
        held = slots[-1].read(spelt) if slots else None
        is_known = fields.possible_slots(manifest, at, ref.kind, key)
        if (
            is_known
            and (held or not spelt)
            and (held or None) in (change.before[key] or None, after)
        ):
            continue
        if PLACEHOLDER.search(spelt):
            raise generated(ref, f"a placeholder in {manifest.path}")
        raise differs(manifest, ref, key)


def replaced_unseen(manifest: Manifest, change: Change) -> list[str]:
    """Someone may have committed a certificate of their own, which is not applied yet."""
    ref, at = change.ref, change.definition.at
    for key, after in change.after.items():
        for slot in fields.slots_of(manifest, at, ref.kind, key)[-1:]:
            found = sops.CIPHERTEXT.fullmatch(manifest.values[slot.field])
            planned = filter(None, (change.before[key], after))
            if found and not any(sops.may_hold(found, each, slot.is_base64) for each in planned):
                return [
                    f"{manifest.path} has another value for key {key} of {ref} than the cluster "
                    "has. That change is not applied yet, and will be replaced."
                ]
    return []


def check_sealed(manifest: Manifest, change: Change) -> None:
    spec = (*change.definition.at, "spec")
    for key, after in change.after.items():
        if (*spec, "template", "data", key) in manifest.nodes:
            raise generated(change.ref, f"the SealedSecret's template in {manifest.path}")
        if change.before[key] and after and (*spec, "encryptedData", key) not in manifest.nodes:
            raise differs(manifest, change.ref, key)


def differs(manifest: Manifest, ref: Ref, key: str) -> CannotEdit:
    return CannotEdit(
        "git-differs",
        f"{manifest.path} does not hold what key {key} of {ref} holds in the cluster. Either Git "
        "has a change that is not applied yet, or the value comes from elsewhere. Fix that first.",
    )
