"""What a new certificate or request should say: taken from an old one, or from a list of names."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass

from cryptography import x509

from certdash.errors import CertdashError
from certdash.pki.certificates import STRICT_REFUSALS, Certificate, printable
from certdash.pki.fields import EXTENDED_USAGES, KEY_USAGES

MAX_COMMON_NAME = 64  # bytes
# The others (revocation addresses, policies, transparency logs) speak for the old issuer.
_KEPT = (
    x509.BasicConstraints,
    x509.KeyUsage,
    x509.ExtendedKeyUsage,
    x509.SubjectAlternativeName,
    x509.NameConstraints,
)
_HOST = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_USAGE_OIDS = {name: oid for oid, name in EXTENDED_USAGES.items()}
Extension = tuple[x509.ExtensionType, bool]  # with whether it is critical


class CannotIssue(CertdashError):
    pass


@dataclass(frozen=True)
class Profile:
    subject: x509.Name
    extensions: tuple[Extension, ...]

    @property
    def other_names(self) -> list[x509.GeneralName]:
        lists = (e for e, _ in self.extensions if isinstance(e, x509.SubjectAlternativeName))
        return list(next(lists, ()))


def profile_of(certificate: Certificate) -> Profile:
    loaded = load(certificate)
    kept = [(each.value, each.critical) for each in loaded.extensions if type(each.value) in _KEPT]
    return Profile(loaded.subject, tuple(kept))


def load(certificate: Certificate) -> x509.Certificate:
    """For its subject and extensions only."""
    with contextlib.suppress(*STRICT_REFUSALS):
        return _load_in_full(certificate.der)
    from certdash.pki import lenient

    try:
        return _load_in_full(lenient.normalized(certificate.der))
    except STRICT_REFUSALS:
        raise CannotIssue(
            f"The names or extensions of {certificate.label} are malformed, so certdash cannot "
            "copy them. Upload a replacement instead."
        ) from None


def _load_in_full(der: bytes) -> x509.Certificate:
    loaded = x509.load_der_x509_certificate(der)
    _ = loaded.subject, loaded.extensions  # these are parsed, and fail, on first use
    return loaded


def leaf_profile(
    common_name: str, names: Iterable[str], usages: Iterable[str], key_type: str
) -> Profile:
    general_names = list(dict.fromkeys(map(general_name, names)))
    if not (common_name or general_names):
        raise CannotIssue("A certificate needs a common name or at least one other name.")
    if general_names and len(common_name.encode()) > MAX_COMMON_NAME:
        common_name = ""  # clients read only the other names
    extensions: list[Extension] = [
        (x509.BasicConstraints(ca=False, path_length=None), True),
        (_key_usage("key_encipherment") if key_type == "RSA" else _key_usage(), True),
    ]
    if oids := [usage_oid(usage) for usage in usages]:
        extensions.append((x509.ExtendedKeyUsage(oids), False))
    if general_names:
        extensions.append((x509.SubjectAlternativeName(general_names), not common_name))
    return Profile(subject_named(common_name), tuple(extensions))


def ca_profile(subject: x509.Name, before: Iterable[Extension] = ()) -> Profile:
    """With the limits of the CA that it follows, so that trusting it grants nothing more.

    A CA with host names may be served as well, so it keeps those and its usages.
    """
    kept = {type(each[0]): each for each in before}
    limits = [kept[x509.NameConstraints]] if x509.NameConstraints in kept else []
    constraints = x509.BasicConstraints(ca=True, path_length=None)
    usages = ["key_cert_sign", "crl_sign"]
    if x509.SubjectAlternativeName in kept:
        limits += (
            kept[k] for k in (x509.SubjectAlternativeName, x509.ExtendedKeyUsage) if k in kept
        )
        if x509.KeyUsage in kept:
            usages += (name for name in KEY_USAGES if getattr(kept[x509.KeyUsage][0], name))
    usage = _key_usage(*usages)
    return Profile(subject, ((constraints, True), (usage, True), *limits))


def subject_named(common_name: str) -> x509.Name:
    if len(common_name.encode(errors="replace")) > MAX_COMMON_NAME or not common_name.isprintable():
        raise CannotIssue(
            f'"{printable(common_name[:100])}" cannot be a common name: use at most '
            f"{MAX_COMMON_NAME} printable characters."
        )
    attributes = [x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)] if common_name else []
    return x509.Name(attributes)


def general_name(name: str) -> x509.GeneralName:
    name = name.strip()
    with contextlib.suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(name.strip("[]")))
    if re.fullmatch(r"[a-z][a-z0-9+.-]*://[!-~]+", name):
        return x509.UniformResourceIdentifier(name)
    if re.fullmatch(r"[\w.+-]+@[\w.-]+", name, re.ASCII):
        return x509.RFC822Name(name)
    with contextlib.suppress(UnicodeError):
        host = name.removesuffix(".").encode("idna").decode().lower()
        if len(host) <= 253 and _HOST.fullmatch(host):
            return x509.DNSName(host)
    raise CannotIssue(
        f'"{printable(name[:100])}" is not a host name, IP address, URI or mail address.'
    )


def usage_oid(name: str) -> x509.ObjectIdentifier:
    try:
        return x509.ObjectIdentifier(_USAGE_OIDS.get(name, name))
    except ValueError:
        known = ", ".join(_USAGE_OIDS)
        raise CannotIssue(f'"{printable(name)}" is not a key usage. Choose from {known}.') from None


def _key_usage(*wanted: str) -> x509.KeyUsage:
    unset = dict.fromkeys((*KEY_USAGES, "encipher_only", "decipher_only"), False)
    return x509.KeyUsage(**unset | dict.fromkeys(("digital_signature", *wanted), True))
