"""The sources of a new certificate. Each is a form here and a line in SOURCE_FORMS."""

from functools import cached_property
from typing import Any, ClassVar

from django import forms
from django.http import HttpRequest

from certdash.accounts.access import Access, Role
from certdash.discovery import owners
from certdash.discovery.names import check_name
from certdash.errors import CertdashError
from certdash.inventory.models import Location
from certdash.pki import chains, uploads
from certdash.rotation import goals
from certdash.rotation.forms.fields import Files, Names, Pasted, RotationForm, validator
from certdash.rotation.models import SigningRequest
from certdash.rotation.sources import issuers, origins, renewal, signing


class Replaceable:
    """The certificate to replace, and what the stored inventory says can be done about it.

    This only guides the choice: the plan is made from a fresh read.
    """

    def __init__(self, location: Location, access: Access) -> None:
        self.location, self.access = location, access
        self.owner = location.details.owner
        self.certificate = location.certificate

    @cached_property
    def is_self_signed(self) -> bool:
        return bool(self.certificate and chains.is_self_signed(self.certificate.parsed()))

    @cached_property
    def signer(self) -> Location | None:
        """The Secret with its CA's key, if this person may use it."""
        with_key = Location.objects.filter(cluster=self.location.cluster, has_key=True)
        usable = with_key.filter(self.access.q(Role.OPERATOR), kind="Secret")
        links = self.certificate.issued_by.all() if self.certificate else ()
        issuers = {link.issuer for link in links}
        keyed = usable.filter(certificate__key_sha256__in=[chains.key_of(i) for i in issuers])
        rows = keyed.select_related("certificate").order_by("pk")
        return next((r for r in rows if r.certificate and r.certificate.ca_id in issuers), None)

    def obvious_source(self) -> goals.Source | None:
        """The source that needs no input from the user, if there is one."""
        if self.owner and renewal.can_renew(self.owner):
            # For External Secrets someone must first put a new certificate in the store.
            return goals.Renewal() if self.owner.manager == "cert-manager" else None
        return goals.Reissue() if self.signer or self.is_self_signed else None


class SourceForm(RotationForm):
    slug: ClassVar[str]
    title: ClassVar[str]
    summary: ClassVar[str]
    button: ClassVar[str] = "Check and plan"

    def __init__(self, request: HttpRequest, subject: Replaceable, **options: Any) -> None:
        super().__init__(request, **options)
        self.subject = subject

    @classmethod
    def title_for(cls, subject: Replaceable) -> str:
        return cls.title

    @classmethod
    def is_offered(cls, subject: Replaceable) -> bool:
        return True

    @classmethod
    def obstacle(cls, subject: Replaceable) -> str:
        """Why it is unlikely to work here."""
        return ""

    def source(self) -> goals.Source:
        raise NotImplementedError


class RenewForm(SourceForm):
    slug = "renew"
    summary = "The controller that manages this Secret renews it."

    @classmethod
    def is_offered(cls, subject: Replaceable) -> bool:
        return renewal.can_renew(subject.owner)

    @classmethod
    def title_for(cls, subject: Replaceable) -> str:
        assert subject.owner
        return f"Renew with {owners.tool_name(subject.owner)}"

    def source(self) -> goals.Source:
        return goals.Renewal()


class ReissueForm(SourceForm):
    slug = "reissue"
    title = "Reissue"
    summary = "A new key, signed by the same CA."

    @classmethod
    def obstacle(cls, subject: Replaceable) -> str:
        if subject.signer or subject.is_self_signed:
            return ""
        return "The CA's private key is not in any Secret that you may use."

    def source(self) -> goals.Source:
        return goals.Reissue()


class UploadForm(SourceForm):
    slug = "upload"
    title = "Upload or paste"
    summary = "A certificate and key that you already have."

    certificate_file = Files(
        "Certificate file", "With its chain, in one file, several, or a ZIP file."
    )
    certificate = Pasted("Or paste the certificate", "-----BEGIN CERTIFICATE-----")
    key_file = Files(
        "Private key file",
        "Not needed if it is in the certificate's file, for a signing request made here, "
        "or to renew an intermediate CA.",
    )
    key = Pasted("Or paste the private key")
    root_file = Files("Root CA file", "Needed only if the certificate comes from another CA.")
    root = Pasted("Or paste the root CA", "-----BEGIN CERTIFICATE-----", rows=3)
    this_secret_only = forms.BooleanField(
        label="Change only this Secret",
        required=False,
        help_text="CA bundles elsewhere stay as they are. You confirm any that would reject it.",
    )
    password = forms.CharField(
        label="Password, if the key is encrypted",
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
    )

    def source(self) -> goals.Source:
        values = self.supplied("certificate_file", "certificate", "key_file", "key")
        given = self.supplied("root_file", "root")
        cas = uploads.read_certificates(*given) if given else ()
        if request := self.answered_request(values):
            return signing.answer([request], *values, cas=cas)
        return goals.uploaded(*values, password=self.cleaned_data["password"], cas=cas)

    def answered_request(self, values: list[bytes]) -> SigningRequest | None:
        """certdash holds the key of a certificate that was issued for one of its requests."""
        location = self.subject.location
        usable = signing.live_requests().filter(self.subject.access.q(Role.OPERATOR))
        try:
            request = signing.answered_by(usable, *values)
        except CertdashError:
            return None  # such as a file that needs the password; reading it as a pair will say
        if request and (request.cluster, request.ref) != (location.cluster, location.ref):
            raise CertdashError(
                f"This certificate answers the signing request for {request.ref} in cluster "
                f"{request.cluster}. Upload it there."
            )
        return request


class RequestForm(SourceForm):
    slug = "request"
    title = "Signing request"
    summary = "Create a CSR now, and upload the certificate later."
    button = "Create the request"

    names = Names(
        label="Names", required=False, help_text="Host names or IP addresses, one on each line."
    )

    def __init__(self, request: HttpRequest, subject: Replaceable) -> None:
        names = subject.certificate.names if subject.certificate else []
        super().__init__(request, subject, initial={"names": "\n".join(names)})

    @classmethod
    def is_offered(cls, subject: Replaceable) -> bool:
        return subject.certificate is not None


class FromIssuerForm(SourceForm):
    slug = "issuer"
    title = "From an issuer"
    summary = "ACME or a CA through cert-manager, Vault or Key Vault."
    lacking: ClassVar[str] = "No issuer is set up that you may use in this namespace."

    issuer = forms.ChoiceField(widget=forms.RadioSelect)
    certificate_name = forms.CharField(
        label="Certificate",
        required=False,
        max_length=200,
        help_text="For Azure Key Vault: NAME for the newest version, or NAME/VERSION.",
    )
    root = Pasted("Root CA, if a bundle lacks it and the issuer sends none, as with ACME", rows=3)

    def __init__(self, request: HttpRequest, subject: Replaceable) -> None:
        super().__init__(request, subject)
        usable = [] if self.obstacle(subject) else self.offers(subject)
        field = self.fields["issuer"]
        assert isinstance(field, forms.ChoiceField)
        field.choices = [
            (each.name, f"{each.name} ({each.title}){', not Ready' if each.obstacle else ''}")
            for each in usable
        ]
        field.initial = next((each.name for each in usable if not each.obstacle), None)
        if not any(each.stores_certificates for each in usable):
            del self.fields["certificate_name"]

    @classmethod
    def offers(cls, subject: Replaceable) -> list[issuers.Offer]:
        return issuers.offered(subject.location.cluster, subject.location.namespace, subject.access)

    @classmethod
    def obstacle(cls, subject: Replaceable) -> str:
        try:
            return "" if cls.offers(subject) else cls.lacking
        except CertdashError as error:
            return str(error)

    def source(self) -> goals.Source:
        chosen, given = self.cleaned_data, self.supplied("root")
        cas = goals.as_der(uploads.read_certificates(*given) if given else ())
        return goals.FromIssuer(chosen["issuer"], chosen.get("certificate_name", ""), cas)


class HandOverForm(FromIssuerForm):
    slug = "hand-over"
    title = "Hand over to cert-manager"
    summary = "Create a Certificate, so that it is renewed from now on."
    lacking = "cert-manager has no issuer that you may use in this namespace."

    @classmethod
    def offers(cls, subject: Replaceable) -> list[issuers.Offer]:
        location = subject.location
        return issuers.offered_by_cert_manager(location.cluster, location.namespace, subject.access)

    @classmethod
    def is_offered(cls, subject: Replaceable) -> bool:
        is_usual = subject.certificate is not None and subject.location.key == "tls.crt"
        return is_usual and not renewal.can_renew(subject.owner)


class NewCaForm(SourceForm):
    slug = "new-ca"
    title = "New private CA"
    summary = "Change the CA, in three phases."

    ca_secret = forms.CharField(
        label="Secret for the new CA's key",
        required=False,
        validators=[validator(check_name)],
        help_text="A name in the same namespace. Leave empty to let certdash choose.",
    )

    def source(self) -> goals.Source:
        return goals.NewCa(self.cleaned_data["ca_secret"])


class AtOriginForm(SourceForm):
    slug = "origin"
    title = "Change it at its source"
    summary = "In Git, Helm values or Terraform."

    @classmethod
    def is_offered(cls, subject: Replaceable) -> bool:
        return bool(origins.instructions(subject.location.details))

    def source(self) -> goals.Source:
        raise CertdashError("That change is made at the source; certdash has nothing to write.")


SOURCE_FORMS: list[type[SourceForm]] = [
    RenewForm,
    ReissueForm,
    UploadForm,
    RequestForm,
    FromIssuerForm,
    HandOverForm,
    NewCaForm,
    AtOriginForm,
]


class AnswerForm(RotationForm):
    certificate_file = Files("Certificate file", "PEM, DER, PKCS#7 or a ZIP file, with its chain.")
    certificate = Pasted("Or paste the certificate", "-----BEGIN CERTIFICATE-----")
