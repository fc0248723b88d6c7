"""The cert-manager Certificate that matches a Secret, as far as one can."""

from cryptography import x509
from cryptography.x509 import NameOID

from certdash.discovery.cert_manager import GROUP
from certdash.pki.certificates import Certificate
from certdash.pki.keystore_editing import KeystoreValue, NotEditable
from certdash.rotation.actions import objects
from certdash.rotation.actions.objects import Json
from certdash.rotation.errors import Refused
from certdash.rotation.goals import Order
from certdash.rotation.plan import ClusterObject
from certdash.rotation.planner.context import ClusterLocation
from certdash.rotation.planner.draft import Draft

# In the order in which Go encodes them.
SUBJECT_FIELDS = {
    NameOID.COUNTRY_NAME: "countries",
    NameOID.STATE_OR_PROVINCE_NAME: "provinces",
    NameOID.LOCALITY_NAME: "localities",
    NameOID.STREET_ADDRESS: "streetAddresses",
    NameOID.POSTAL_CODE: "postalCodes",
    NameOID.ORGANIZATION_NAME: "organizations",
    NameOID.ORGANIZATIONAL_UNIT_NAME: "organizationalUnits",
    NameOID.COMMON_NAME: "commonName",
    NameOID.SERIAL_NUMBER: "serialNumber",
}
NAME_FIELDS: dict[type, str] = {
    x509.DNSName: "dnsNames",
    x509.IPAddress: "ipAddresses",
    x509.UniformResourceIdentifier: "uris",
    x509.RFC822Name: "emailAddresses",
}
# By their field in the spec: the only data keys that cert-manager writes them to.
KEYSTORES = {
    "pkcs12": ("keystore.p12", "truststore.p12"),
    "jks": ("keystore.jks", "truststore.jks"),
}
OUTPUT_FORMATS = {"tls-combined.pem": "CombinedPEM", "key.der": "DER"}
PBES2 = bytes.fromhex("06092a864886f70d01050d")


def cannot(message: str) -> Refused:
    return Refused.because("cannot-hand-over", message)


def certificate_for(draft: Draft, old: Certificate, order: Order) -> Json:
    ref, values = draft.target.ref, draft.values(draft.target)
    spec: Json = {"secretName": ref.name, **subject_fields(order.profile.subject)}
    for name in order.profile.other_names:
        if type(name) not in NAME_FIELDS:
            raise cannot(f"{old.label} has a kind of name that a Certificate cannot ask for.")
        spec.setdefault(NAME_FIELDS[type(name)], []).append(str(name.value))
    spec |= order.spec | {"privateKey": private_key(old, values["tls.key"])}
    if stores := {k: keystore(draft, k, old) for k, keys in KEYSTORES.items() if keys[0] in values}:
        spec["keystores"] = stores
    if formats := [{"type": kind} for key, kind in OUTPUT_FORMATS.items() if key in values]:
        spec["additionalOutputFormats"] = formats
    metadata = {"name": ref.name, "namespace": ref.namespace}
    return {"apiVersion": f"{GROUP}/v1", "kind": "Certificate", "metadata": metadata, "spec": spec}


def subject_fields(subject: x509.Name) -> Json:
    """Brokers and databases match a whole name as text, so even its order must stay."""
    oids = [each.oid for each in subject]
    if oids != [oid for oid in SUBJECT_FIELDS if oid in oids] or len(oids) != len(subject.rdns):
        return {"literalSubject": subject.rfc4514_string()}
    named = {SUBJECT_FIELDS[each.oid]: str(each.value) for each in subject}
    fields: Json = {"commonName": named.pop("commonName")} if "commonName" in named else {}
    rest = {name: value if name == "serialNumber" else [value] for name, value in named.items()}
    return fields | ({"subject": rest} if rest else {})


def private_key(old: Certificate, stored: bytes) -> Json:
    kinds: dict[str, Json] = {
        "RSA": {"algorithm": "RSA", "size": min(max(old.key_bits, 2048), 8192)},
        "EC": {
            "algorithm": "ECDSA",
            "size": next((n for n in (256, 384) if n >= old.key_bits), 521),
        },
        "Ed25519": {"algorithm": "Ed25519"},
    }
    if old.key_type not in kinds:
        raise cannot(f"cert-manager makes no {old.key_type} keys.")
    encoding = "PKCS8" if b"BEGIN PRIVATE KEY" in stored else "PKCS1"
    # Before version 1.18 it would keep the old key by default.
    return kinds[old.key_type] | {"encoding": encoding, "rotationPolicy": "Always"}


def keystore(draft: Draft, kind: str, old: Certificate) -> Json:
    key, trust_key = KEYSTORES[kind]
    within = {loc.location.key: loc for loc in draft.context.within(draft.target)}
    value = draft.values(draft.target)[key]
    passwords = draft.passwords(within[key]) if key in within else ()
    try:
        store = KeystoreValue.of(value, passwords)
        entries = [e for e in store.entries() if e.kind in ("key", "secret")] if store else []
    except NotEditable as error:
        raise cannot(f"{draft.target} ({key}): {error}") from None
    if [entry.chain[:1] for entry in entries] != [(old.der,)]:
        raise cannot(f"cert-manager would overwrite {key}, which holds other keys than tls.key.")
    if trust_key in within and not set(draft.passwords(within[trust_key])) <= set(passwords):
        raise cannot(f"cert-manager would give {trust_key} the password of {key}, not its own.")
    fields = {"create": True, "passwordSecretRef": password_reference(draft, within[key])}
    alias = entries[0].alias
    if not alias.isprintable():
        raise cannot(f"The alias of the key in {key} is not text that a Certificate can hold.")
    if kind == "jks":
        return fields | {"alias": alias}
    if alias not in ("", "1"):
        draft.note(f"The key in {key} loses its alias {alias}, so nothing may ask for it by that.")
    # OpenSSL 3 cannot read cert-manager's default, and an old Java cannot read the modern one.
    return fields | {"profile": "Modern2023" if PBES2 in value else "LegacyDES"}


def password_reference(draft: Draft, loc: ClusterLocation) -> Json:
    passwords = {each.encode() for each in draft.passwords(loc)}
    for source in loc.location.passwords:
        ref = source.ref
        if ref and (ref.kind, ref.namespace) == ("Secret", loc.obj.ref.namespace):
            found = draft.context.reader.listed(ClusterObject(loc.cluster, ref)) or {}
            if passwords == {objects.values_of("Secret", found).get(source.key)}:
                return {"name": ref.name, "key": source.key}
    raise cannot(
        f"cert-manager needs one password for {loc.location.key} and its key, alone in a key of a "
        "Secret in this namespace, with no line break. Name that with certdash.io/password-from."
    )
