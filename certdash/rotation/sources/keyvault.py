"""Azure Key Vault, where an exportable certificate is read with its key as a secret."""

import re
from typing import Any, ClassVar, Literal

from certdash.discovery.names import matches
from certdash.errors import CertdashError
from certdash.kube.errors import one_line
from certdash.pki import uploads
from certdash.pki.certificates import Certificate
from certdash.pki.issuing import Pair
from certdash.rotation.sources.issuer import TIMEOUT_SECONDS, Issuer, import_extra, read_credential

API_VERSION = "7.5"
NAME_AND_VERSION = re.compile(r"([0-9a-zA-Z-]{1,127})(?:/([0-9a-fA-F]{32}))?")


class KeyVault(Issuer, frozen=True, kw_only=True, tag="azure-key-vault"):
    title: ClassVar[str] = "Azure Key Vault"
    stores_certificates: ClassVar[bool] = True

    # Always named: the SDK's default chain tries whatever it finds, a metadata address included.
    auth: Literal["workload-identity", "client-secret", "managed-identity", "azure-cli"]
    tenant_id: str = ""
    client_id: str = ""
    credential_file: str = ""  # a client secret, or a federated token
    authority: str = ""
    certificates: tuple[str, ...] = ("*",)

    def check_name(self, certificate_name: str) -> None:
        wanted = NAME_AND_VERSION.fullmatch(certificate_name)
        if not wanted:
            raise CertdashError(
                "Give a Key Vault certificate as NAME or NAME/VERSION; a name has only letters, "
                "digits and hyphens."
            )
        # Key Vault ignores case in names.
        if not matches(wanted[1].lower(), tuple(map(str.lower, self.certificates))):
            allowed = ", ".join(self.certificates)
            raise CertdashError(f"This issuer is limited to the certificates {allowed}.")

    def obtain(self, old: Certificate | None, certificate_name: str) -> Pair:
        name, _, version = certificate_name.partition("/")
        value = self.fetch(name, version or None)
        try:
            return uploads.read_pair(value.encode())
        except CertdashError as error:
            advice = "It must be a certificate whose policy makes its key exportable"
            what = f"holds no usable certificate and key as {name}"
            raise self.failure(what, f"{error} {advice}") from None

    def fetch(self, name: str, version: str | None) -> str:
        secrets = import_extra("azure.keyvault.secrets", "azure")
        faults = import_extra("azure.core.exceptions", "azure")
        try:
            with (
                self.credential() as credential,
                secrets.SecretClient(
                    self.address, credential, api_version=API_VERSION, **self.transport()
                ) as client,
            ):
                return client.get_secret(name, version).value or ""
        except faults.ClientAuthenticationError as error:
            raise self.failure(f"cannot be signed in to with {self.auth}", summary(error)) from None
        except faults.DecodeError:
            # This error quotes the reply, which may hold a key.
            raise self.failure("sent no certificate", "check its address") from None
        except faults.HttpResponseError as error:
            raise self.failure(f"did not return {name}", summary(error)) from None
        except (faults.AzureError, OSError) as error:
            raise self.unreachable(getattr(error, "inner_exception", None) or error) from None
        except ValueError as error:
            raise self.failure("is not set up correctly", summary(error)) from None

    def transport(self) -> dict[str, Any]:
        return {
            "connection_verify": self.ca_file or True,
            "connection_timeout": TIMEOUT_SECONDS,
            "read_timeout": TIMEOUT_SECONDS,
            "retry_total": 1,
        }

    def credential(self) -> Any:
        identity = import_extra("azure.identity", "azure")
        if self.auth == "azure-cli":
            return identity.AzureCliCredential(tenant_id=self.tenant_id)
        if self.auth == "managed-identity":
            client_id = self.client_id or None
            return identity.ManagedIdentityCredential(client_id=client_id, **self.transport())
        options = {"tenant_id": self.tenant_id, "client_id": self.client_id, **self.transport()}
        if self.authority:
            # Otherwise the SDK asks Azure's public cloud whether it knows this authority.
            options |= {"authority": self.authority, "disable_instance_discovery": True}
        if self.auth == "client-secret":
            secret = read_credential(self.credential_file)
            return identity.ClientSecretCredential(client_secret=secret, **options)
        return identity.WorkloadIdentityCredential(token_file_path=self.credential_file, **options)


def summary(error: Exception) -> str:
    """The SDK's first line; the rest repeats it."""
    return one_line(str(error).partition("\n")[0])
