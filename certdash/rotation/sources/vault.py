"""HashiCorp Vault's PKI engine. It signs a request, so the private key never travels."""

from typing import Any, ClassVar, Literal

from cryptography import x509

from certdash.kube.errors import one_line
from certdash.pki import issuing, profiles, uploads
from certdash.pki.certificates import Certificate
from certdash.rotation.sources.issuer import TIMEOUT_SECONDS, Issuer, import_extra, read_credential


class Vault(Issuer, frozen=True, kw_only=True, tag="vault"):
    title: ClassVar[str] = "Vault PKI"
    notes: ClassVar[tuple[str, ...]] = (
        "Vault has issued the new certificate already, so that it could be checked. If you do not "
        "start this plan, that certificate stays in Vault's records.",
    )

    role: str
    credential_file: str  # a token, an AppRole's secret ID, or a ServiceAccount's token
    mount: str = "pki"
    auth: Literal["token", "approle", "kubernetes"] = "token"
    auth_role: str = ""
    auth_mount: str = ""
    vault_namespace: str = ""

    def obtain(self, old: Certificate | None, certificate_name: str) -> issuing.Pair:
        assert old
        request = issuing.request_like(old)
        signed = self.sign(request.pem.decode(), common_name(old))
        chain = [signed["certificate"], *(signed.get("ca_chain") or [signed["issuing_ca"]])]
        return uploads.read_upload("\n".join(chain).encode(), key=request.key).pair

    def sign(self, request: str, name: str) -> dict[str, Any]:
        hvac = import_extra("hvac", "vault")
        # With no token given, hvac would use $VAULT_TOKEN or ~/.vault-token.
        client = hvac.Client(
            self.address,
            token="",
            verify=self.ca_file or True,
            timeout=TIMEOUT_SECONDS,
            namespace=self.vault_namespace or None,
        )
        try:
            self.sign_in(client)
            reply = client.secrets.pki.sign_certificate(
                self.role, request, name, {"exclude_cn_from_sans": True}, self.mount
            )
            return reply["data"]
        except hvac.exceptions.VaultError as error:
            cause = one_line("; ".join(error.errors or [])) or type(error).__name__
            raise self.failure(f"did not sign with {self.mount}/{self.role}", cause) from None
        except OSError as error:
            raise self.unreachable(error) from None
        except (KeyError, TypeError):
            raise self.failure("sent no certificate", "check its address and mount") from None
        finally:
            client.adapter.close()

    def sign_in(self, client: Any) -> None:
        credential, mount = read_credential(self.credential_file), self.auth_mount or self.auth
        if self.auth == "approle":
            client.auth.approle.login(self.auth_role, credential, mount_point=mount)
        elif self.auth == "kubernetes":
            client.auth.kubernetes.login(self.auth_role, credential, mount_point=mount)
        else:
            client.token = credential


def common_name(old: Certificate) -> str:
    """A role asks for one by default, though the old certificate may have only other names."""
    named = profiles.load(old).subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(named[-1].value) if named else next(iter(old.names), "")
