"""What reading one value gives."""

from msgspec import Struct

from certdash.pki import gopem
from certdash.pki.certificates import Certificate
from certdash.pki.keystores.entries import Keystore
from certdash.pki.revocation import RevocationList


class Contents(Struct, frozen=True, gc=False):
    """What a value holds. False when that is nothing, or only private keys."""

    certificates: tuple[Certificate, ...] = ()
    format: str = ""  # pem, der, pkcs7, pkcs12, jks, jceks, kubeconfig, ..., or base64+ one of them
    problems: tuple[str, ...] = ()  # each a sentence, which quotes nothing from the value
    locked: bool = False
    keys: tuple[str, ...] = ()  # the `key_sha256` of each private key in it
    encrypted_key: bool = False
    damaged_key: bool = False
    keystore: Keystore | None = None
    go_view: gopem.View | None = None  # None for plain PEM, which Go reads as certdash does
    revocation_lists: tuple[RevocationList, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.certificates or self.problems or self.locked or self.revocation_lists)

    @property
    def has_key(self) -> bool:
        return bool(self.keys or self.encrypted_key or self.damaged_key)


NOTHING = Contents()
