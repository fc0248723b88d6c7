"""Puts a cert-manager Certificate in the place of a Secret's manifest, and the Secret back.

The file keeps its name, so no kustomization needs a change.
"""

import json
import posixpath
from contextlib import suppress
from typing import NamedTuple

import yaml

from certdash.discovery.documents import Unparsable
from certdash.discovery.objects import Json, nodes, text, texts
from certdash.discovery.snapshot import Ref
from certdash.gitops import fields, sops, trees
from certdash.gitops.definitions import Definition, Tree, objects_in
from certdash.gitops.editing import holds_key
from certdash.gitops.errors import CannotEdit
from certdash.gitops.manifests import Field, Manifest

# cert-manager refuses its own in a template, and the others speak of the manifest.
NOT_TEMPLATED = ("cert-manager.io/", "fluxcd.io/", "argoproj.io/", "bitnami.com/", "kubectl.")


class Swapped(NamedTuple):
    content: bytes
    removed: str = ""  # the Secret's manifest, unless a private key is in clear in it


def certificate_in(manifest: Manifest, secret: Ref) -> Field | None:
    for at, item in objects_in(manifest):
        is_for_it = (text(item, "kind"), text(item, "spec.secretName")) == (
            "Certificate",
            secret.name,
        )
        if is_for_it and text(item, "metadata.namespace") in ("", secret.namespace):
            return at
    return None


def with_certificate(
    tree: Tree, manifest: Manifest, found: Definition, secret: Ref, certificate: Json
) -> Swapped:
    if reason := obstacle(tree, manifest, found, secret):
        raise CannotEdit("not-editable", f"{secret} cannot be taken out of {found.path}: {reason}")
    item = manifest.documents[int(found.at[0])]
    metadata = {"name": certificate["metadata"]["name"]}
    if stated := text(item, "metadata.namespace"):
        metadata["namespace"] = stated
    template = template_of(item, found.form)
    spec = certificate["spec"] | ({"secretTemplate": template} if template else {})
    new = certificate | {"metadata": metadata, "spec": spec}
    spelt = json.dumps(new, indent=2) if manifest.is_json else yaml.dump(new, sort_keys=False)
    edited, removed = manifest.replaced(found.at, spelt.strip().replace("\n", manifest.newline))
    return Swapped(edited.content, "" if has_clear_key(manifest, found) else removed)


def with_secret(manifest: Manifest, at: Field, secret: Ref, removed: str) -> Swapped:
    if not removed:
        raise CannotEdit(
            "git-plain-key",
            f"certdash kept no copy of the manifest of {secret}, as happens when its private key "
            f"is in clear. Revert the change to {manifest.path} yourself, then try again.",
        )
    return Swapped(manifest.replaced(at, removed)[0].content)


def obstacle(tree: Tree, manifest: Manifest, found: Definition, secret: Ref) -> str:
    others = [at for at, _ in objects_in(manifest) if at != found.at]
    if found.at[1:] or (found.form == "sops" and others):
        return "it shares a list or an encrypted file with others. Give it a file of its own."
    if text(manifest.documents[int(found.at[0])], "metadata.name") != secret.name:
        return "kustomize would rename the Certificate too. Add the Certificate yourself."
    for folder, settings in tree.layout.settings.items():
        for name in texts(settings, "generators"):
            generator = tree.files.get(posixpath.normpath(posixpath.join(folder, name)), b"")
            files = texts(trees.loaded(generator), "files")
            if found.path in (posixpath.normpath(posixpath.join(folder, f)) for f in files):
                return f"the generator {name} decrypts that file. Add the Certificate yourself."
    for path, content in tree.mentioning(secret.name):
        with suppress(Unparsable):
            for at, item in objects_in(Manifest.read(path, content)):
                own = {("", secret.name), (secret.namespace, secret.name)}
                is_it = text(item, "kind") == "Secret" and own & tree.layout.places(path, item)
                if is_it and (path, at) != found[:2]:
                    return f"{path} patches it, and would then fail. Remove that patch first."
    return ""


def template_of(item: Json, form: str) -> Json:
    """So that a Secret which cert-manager creates anew has the same labels and annotations."""
    metadata = "spec.template.metadata" if form == "sealed" else "metadata"
    template = {
        part: {
            name: value
            for each in nodes(item, f"{metadata}.{part}")
            for name, value in each.items()
            if isinstance(value, str) and not sops.CIPHERTEXT.fullmatch(value)
            if not any(word in name for word in NOT_TEMPLATED)
        }
        for part in ("labels", "annotations")
    }
    return {part: marks for part, marks in template.items() if marks}


def has_clear_key(manifest: Manifest, found: Definition) -> bool:
    def is_key(at: Field, value: str) -> bool:
        decoded = fields.Slot(at).read(value)
        return "PRIVATE KEY" in value or bool(decoded and holds_key(decoded))

    values = manifest.under(found.at).items()
    return found.form == "plain" or any(
        is_key(at, value) for at, value in values if "encryptedData" not in at
    )
