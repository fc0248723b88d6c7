"""The slow parser, for certificates that Go and OpenSSL accept and the strict one does not."""

import contextlib
import datetime as dt
from typing import Any

from asn1crypto import x509
from cryptography.x509 import Name, NameAttribute, ObjectIdentifier

from certdash.pki import der
from certdash.pki.fields import KEY_USAGES, Fields, usage_names

_COMMON_NAME = "2.5.4.3"
_WIDE_STRINGS = {0x1E: "utf-16-be", 0x1C: "utf-32-be", 0x14: "latin-1"}


def read_fields(encoded: bytes) -> Fields:
    certificate = x509.Certificate.load(encoded, strict=True)
    signed = certificate["tbs_certificate"]
    if not certificate["signature_value"].contents:
        raise ValueError("no signature")
    subject = _attributes(signed["subject"])
    common_names = [text for part in subject for oid, text in part if oid == _COMMON_NAME]
    fields: Fields = {
        "subject": _rfc4514(subject),
        "issuer": _rfc4514(_attributes(signed["issuer"])),
        "common_name": common_names[-1] if common_names else "",
        "serial": f"{int(signed['serial_number'].native):x}",
        "not_before": _moment(signed["validity"]["not_before"].native),
        "not_after": _moment(signed["validity"]["not_after"].native),
        "version": int(signed["version"]) + 1,
        "signature_hash": "",
    }
    with contextlib.suppress(*der.DAMAGE):
        if not certificate.signature_algo.startswith("ed"):
            fields["signature_hash"] = certificate.hash_algo
    # Backwards, so that the first of a repeated extension counts.
    for extension in reversed(list(signed["extensions"] or ())):
        with contextlib.suppress(*der.DAMAGE):
            _note(fields, extension["extn_id"].native, extension["extn_value"].parsed)
    return fields


def _attributes(name: x509.Name) -> list[list[tuple[str, str]]]:
    return [[_attribute(pair.contents) for pair in part] for part in name.chosen]


def _attribute(pair: bytes) -> tuple[str, str]:
    """Takes any string type for any attribute, which asn1crypto's own schema would not."""
    oid = der.first(pair)
    value = pair[len(oid) :]
    text = der.content(value).decode(_WIDE_STRINGS.get(value[0], "utf-8"), "replace")
    return x509.NameType.load(oid).dotted, text


def _rfc4514(parts: list[list[tuple[str, str]]]) -> str:
    return ",".join("+".join(_spell(*pair) for pair in part) for part in reversed(parts))


def _spell(oid: str, text: str) -> str:
    """As the strict parser would, so that issuer and subject agree whichever read them."""
    key = NameAttribute(ObjectIdentifier(oid), "xx").rfc4514_attribute_name
    unchecked = Name([NameAttribute(ObjectIdentifier("2.5.4.10"), text)])
    return key + unchecked.rfc4514_string().removeprefix("O")


def _moment(moment: Any) -> dt.datetime:
    if moment.year < 2:  # there is no room for a time zone, and Python has no year 0
        return dt.datetime.min.replace(tzinfo=dt.UTC)
    return moment.astimezone(dt.UTC) if moment.tzinfo else moment.replace(tzinfo=dt.UTC)


def _note(fields: Fields, extension: str, value: Any) -> None:
    match extension:
        case "subject_alt_name":
            fields["names"] = tuple(filter(None, map(_general_name, value)))
        case "basic_constraints":
            fields["is_ca"] = bool(value["ca"].native)
            fields["path_length"] = value["path_len_constraint"].native
        case "extended_key_usage":
            fields["usages"] = usage_names(oid.dotted for oid in value)
        case "key_usage":
            bits = {bit.replace("non_repudiation", "content_commitment") for bit in value.native}
            fields["key_usages"] = tuple(name for bit, name in KEY_USAGES.items() if bit in bits)
        case "key_identifier":
            fields["key_id"] = value.native
        case "authority_key_identifier":
            fields["issuer_key_id"] = value["key_identifier"].native or b""


def _general_name(name: x509.GeneralName) -> str:
    if name.name == "ip_address":
        return name.native or ""
    if name.name in ("dns_name", "uniform_resource_identifier", "rfc822_name"):
        return name.chosen.contents.decode("utf-8", "replace")
    return ""


def normalized(encoded: bytes) -> bytes:
    """The same subject and extensions, unsigned, in a form that the strict parser takes."""
    certificate = x509.Certificate.load(encoded)
    signed = certificate["tbs_certificate"]
    algorithm = {"algorithm": "sha256_ecdsa"}
    moment = x509.Time(name="utc_time", value=dt.datetime(2000, 1, 1, tzinfo=dt.UTC))
    extensions = {
        each["extn_id"].dotted: each for each in reversed(list(signed["extensions"] or ()))
    }
    tidy = {
        "version": "v3",
        "serial_number": 1,
        "signature": algorithm,
        "issuer": signed["subject"],
        "validity": {"not_before": moment, "not_after": moment},
        "subject": signed["subject"],
        "subject_public_key_info": signed["subject_public_key_info"],
        "extensions": [
            {"extn_id": oid, "critical": each["critical"].native, "extn_value": each["extn_value"]}
            for oid, each in extensions.items()
        ]
        or None,
    }
    parts = {"tbs_certificate": tidy, "signature_algorithm": algorithm, "signature_value": b"\0"}
    return x509.Certificate(parts).dump()
