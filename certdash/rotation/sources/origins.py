"""What to change where a tool deploys an object from, so that the new content lasts.

A new tool is one function and a line in INSTRUCTIONS.
"""

import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

from certdash.discovery.snapshot import Location, Owner, Ref


class Instruction(NamedTuple):
    text: str
    words: tuple[str, ...] = ()

    @property
    def command(self) -> str:
        return shlex.join(self.words)

    def __str__(self) -> str:
        return f"{self.text} `{self.command}`" if self.words else self.text


def named(ref: Ref) -> tuple[str, ...]:
    return (ref.kind.lower(), ref.name, *(("-n", ref.namespace) if ref.namespace else ()))


def helm(ref: Ref, keys: str, owner: Owner) -> Iterator[Instruction]:
    release = ("-n", ref.namespace) if ref.namespace else ()
    yield Instruction(
        f"Find the template that renders {ref}; the line '# Source:' above it names the file.",
        ("helm", "get", "manifest", *release, "--", owner.name),
    )
    yield Instruction(
        f"Set the values that this template puts into {keys}, and run helm upgrade. If the chart "
        "generates them, turn that off too, or each upgrade makes new ones."
    )
    yield Instruction(
        "Or, to rotate it with certdash from now on, set the value that stops the chart from "
        "rendering it. First keep Helm from deleting it:",
        ("kubectl", "annotate", *named(ref), "helm.sh/resource-policy=keep"),
    )


def flux(ref: Ref, keys: str, owner: Owner) -> Iterator[Instruction]:
    source = owner.source or Ref("Kustomization", "", owner.name)
    is_release = source.kind == "HelmRelease"
    yield Instruction(
        "Find the Git repository and path that it is applied from.", ("flux", "trace", *named(ref))
    )
    what = f"the values of {source} that fill {keys}" if is_release else f"{keys} of {ref}"
    yield Instruction(
        f"Change {what} there, encrypted as before, then push and apply it.",
        ("flux", "reconcile", *named(source), "--with-source"),
    )
    marker = "helm.toolkit.fluxcd.io/driftDetection"
    marker = marker if is_release else "kustomize.toolkit.fluxcd.io/reconcile"
    yield Instruction(
        f"Or, to rotate it with certdash from now on, give it the annotation {marker}: disabled."
    )


def argocd(ref: Ref, keys: str, owner: Owner) -> Iterator[Instruction]:
    # Outside Argo CD's own namespace, a tracking id spells an application NAMESPACE_NAME.
    application = owner.name.replace("_", "/") or "APPLICATION"
    yield Instruction(
        "Find the Git repository and path that it is applied from.",
        ("argocd", "app", "get", "--", application),
    )
    yield Instruction(
        f"Change {keys} of {ref} there, encrypted as before, then push and apply it.",
        ("argocd", "app", "sync", "--", application),
    )
    yield Instruction(
        "Or, to rotate it with certdash from now on, list its /data under the application's "
        "ignoreDifferences, and add the sync option RespectIgnoreDifferences=true."
    )


def terraform(ref: Ref, keys: str, owner: Owner) -> Iterator[Instruction]:
    yield Instruction(f"Find the resource that makes {ref}.", ("terraform", "state", "list"))
    yield Instruction(
        f"Change {keys} in that resource's data or binary_data. With data_wo, raise "
        "data_wo_revision too, or nothing is sent.",
        ("terraform", "apply"),
    )
    yield Instruction(
        "Or, to rotate it with certdash from now on, give the resource "
        "lifecycle { ignore_changes = [data, binary_data] }."
    )


INSTRUCTIONS: dict[str, Callable[[Ref, str, Owner], Iterator[Instruction]]] = {
    "helm": helm,
    "flux": flux,
    "argocd": argocd,
    "terraform": terraform,
}


def instructions(location: Location) -> list[Instruction]:
    owner = location.owner
    if owner is None or owner.manager not in INSTRUCTIONS:
        return []
    keys = " and ".join(dict.fromkeys(filter(None, (location.key, location.private_key))))
    return list(INSTRUCTIONS[owner.manager](location.ref, keys, owner))
