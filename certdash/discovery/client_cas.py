"""Whether a proxy that verifies its peers has what it needs to accept any."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from certdash.discovery.consumers import NamespaceIndex
from certdash.discovery.crossing import ScanScope
from certdash.discovery.records import Dependency, Use
from certdash.discovery.routing import TRAEFIK_TRUSTED
from certdash.discovery.snapshot import BrokenReference, Location
from certdash.discovery.vias import ONE_KEY_VIAS
from certdash.pki.chains import name_key


def lacking_ca(
    use: Use, index: NamespaceIndex, secrets: set[str], scope: ScanScope
) -> Iterator[BrokenReference]:
    """For an object that exists. A damaged value has a finding of its own."""
    dep, obj = use.dep, index.objects.get(use.dep.target)
    stored = obj.locations if obj else ()
    if key := _traefik_key(dep, obj.keys) if obj and dep.keys == TRAEFIK_TRUSTED else "":
        dep = replace(dep, keys=(key,))
    if held := [each for each in stored if dep.includes(each) and not each.is_revocation_list]:
        if dep.needs_ca == "root" and not any(each.problems or each.locked for each in held):
            yield from _lacking_root(use, stored)
        return
    # Istio looks there first, unless the Gateway names the CA's Secret.
    preferred = None if dep.required else replace(dep.target, name=f"{dep.target.name}-cacert")
    if (preferred and preferred.name in secrets) or not scope.includes(dep.target):
        return
    # In manifests, it may be a stub for a controller to fill.
    is_filled = any(each.certificates for each in stored) and dep.target.name not in index.writers
    if not scope.from_files or (is_filled and not preferred):
        if not (dep.via in ONE_KEY_VIAS and obj and "ca.crt" not in obj.keys):  # that is no-key
            yield BrokenReference(use.ref, dep.target, dep.via, "no-ca", key=key)
    elif obj and preferred and preferred.name not in index.writers:
        yield BrokenReference(use.ref, preferred, dep.via, "not-in-files")


def _traefik_key(dep: Dependency, present: frozenset[str]) -> str:
    """For a backend's CA, but not for its clients', Traefik also takes a Secret's only key."""
    if dep.via == "traefik-backend-ca" and dep.target.kind == "Secret" and len(present) == 1:
        return min(present)
    return next((key for key in TRAEFIK_TRUSTED if key in present), "")


def _lacking_root(use: Use, stored: Sequence[Location]) -> Iterator[BrokenReference]:
    """nginx takes no partial chain. It is given the Secret's tls.crt together with its ca.crt."""
    given = (c for each in stored if each.key in ("ca.crt", "tls.crt") for c in each.certificates)
    roots = {name_key(each.subject) for each in given if each.subject == each.issuer}
    lists = [crl for each in stored if each.key == "ca.crl" for crl in each.revocation_lists]
    if not roots:
        yield BrokenReference(use.ref, use.dep.target, use.dep.via, "no-root")
    elif lists and roots.isdisjoint(name_key(each.issuer) for each in lists):
        yield BrokenReference(use.ref, use.dep.target, use.dep.via, "no-crl")
