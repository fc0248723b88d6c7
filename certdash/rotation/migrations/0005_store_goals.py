"""Gives each stored rotation and plan request its goal.

The goals are written out here as JSON, so that this does not change along with goals.py.
"""

import hashlib
import re
from base64 import b64decode

import msgspec
from django.db import migrations

from certdash.errors import CertdashError
from certdash.runtime.encryption import seal, unseal

CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)
TAGS = {"Reissue": "reissue", "NewCa": "new-ca", "RestartStale": "restart", "CreateSecrets": "create"}


def upload(key_pem, chain_der, label, ca_der, notes=()):
    fields = {"key_pem": key_pem, "chain_der": chain_der, "ca_der": ca_der}
    return {"type": "upload", "label": label, "notes": notes, **fields}


def replacement(ref, source, key, copies, keep_old_ca):
    choices = {"key": key, "copies": copies, "keep_old_ca": keep_old_ca}
    return {"type": "replace", "ref": ref, "source": source, **choices}


def source_of(rotation, plan):
    chosen = plan.get("chosen_ca")
    if rotation.method == "reissue":
        return {"type": "reissue", "ca_secret": chosen}
    if rotation.method == "new-ca":
        return {"type": "new-ca", "ca_secret": chosen["name"] if chosen else ""}
    if rotation.method == "renewal":
        return {"type": "renewal"}
    if rotation.method != "upload" or not rotation.encrypted_values:
        return None
    values = msgspec.msgpack.decode(unseal(rotation.encrypted_values))
    if "pair" not in values:
        return None
    chain, cas = ([b64decode(c) for c in CERTIFICATE.findall(values[k])] for k in ("pair", "cas"))
    return upload(CERTIFICATE.sub(b"", values["pair"]), chain, plan["source"], cas)


def goal_of(rotation):
    """None where the release could not plan it again either."""
    plan = msgspec.json.decode(rotation.spec)
    ref, key = plan["target"]["ref"], plan.get("key", "")
    if rotation.method == "restart":
        return {"type": "restart", "ref": ref, "key": key}
    if rotation.method == "trust":
        remove = [hashlib.sha256(b64decode(der)).hexdigest() for der in plan.get("old_der", [])]
        changes = {"add_der": plan.get("new_der", []), "remove": remove}
        return {"type": "trust", "ref": ref, "key": key, **changes} if any(changes.values()) else None
    source = source_of(rotation, plan)
    choices = plan.get("replaces_copies", False), plan.get("keeps_old_ca", False)
    return source and replacement(ref, source, key, *choices)


def unpacked(packed):
    """A plan request's goal, from the lists that it was stored as."""
    match packed:
        case ["Replace", ref, source, *choices]:
            return replacement(ref, unpacked(source), *choices)
        case ["EditTrust", ref, key, add, remove]:
            return {"type": "trust", "ref": ref, "key": key, "add_der": add, "remove": remove}
        case ["Upload", *fields]:
            return upload(*fields)
        case ["FromIssuer", issuer, label, certificate_name]:
            title = "Vault PKI " if issuer["type"] == "vault" else "Azure Key Vault "
            name = label.removeprefix(title).removesuffix(certificate_name).strip()
            return {"type": "issuer", "name": name, "certificate_name": certificate_name}
        case ["Renewal"]:
            return {"type": "renewal"}
        case [name, fields]:
            return {"type": TAGS[name], **fields}


def request_columns(request, rotations):
    packed, subject, accept = msgspec.msgpack.decode(unseal(request.encrypted_goal))
    if not packed:
        accept = [code for code in accept if code == "unsafe-rollback"]
        return {"subject": subject, "arguments": {"accept": accept}, "encrypted_goal": ""}
    goal = unpacked(packed)
    if rotations.filter(pk=subject).exclude(encrypted_goal="").exists():
        changes = {name: goal[name] for name in ("copies", "keep_old_ca") if name in goal}
        return {"subject": subject, "arguments": changes, "encrypted_goal": ""}
    return {"encrypted_goal": seal(msgspec.json.encode(goal))}


def store_goals(apps, schema_editor):
    """A value under a lost key was of no use before either, and must not stop the upgrade."""
    rotations = apps.get_model("rotation", "Rotation").objects
    requests = apps.get_model("rotation", "PlanRequest").objects
    for pk in list(rotations.values_list("pk", flat=True)):
        try:
            goal = goal_of(rotations.get(pk=pk))
        except CertdashError:
            continue
        if goal:
            rotations.filter(pk=pk).update(encrypted_goal=seal(msgspec.json.encode(goal)))
    for request in requests.exclude(encrypted_goal=""):
        try:
            columns = request_columns(request, rotations)
        except CertdashError as error:
            columns = {"error": str(error), "encrypted_goal": ""}
        requests.filter(pk=request.pk).update(**columns)


class Migration(migrations.Migration):
    dependencies = [("rotation", "0004_goal_columns")]

    operations = [migrations.RunPython(store_goals, migrations.RunPython.noop)]
