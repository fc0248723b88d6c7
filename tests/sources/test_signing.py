"""A signing request, answered days later."""

import datetime as dt

import pytest
import time_machine
from cryptography import x509
from django.utils import timezone

from certdash.pki.uploads import read_pair
from certdash.rotation import jobs
from certdash.rotation.models import SigningRequest
from tests.sources.answers import sign_request


def test_a_request_is_completed_days_later_and_its_key_then_erased(site, command):
    before = site.versions()
    made = command("csr", site.target)
    command("csr", site.target)
    assert site.versions() == before
    assert "PRIVATE KEY" not in str(list(SigningRequest.objects.values()))
    answer = sign_request(made.output, site.ca)

    with time_machine.travel(timezone.now() + dt.timedelta(days=12)):
        assert command("rotate", site.target, "--signed", site.file(answer), "-y").status == 0
        data = site.data()
        assert data["tls.crt"] == answer
        assert read_pair(data["tls.crt"], data["tls.key"]).certificate.names == ("shop.test",)
        assert site.restarts("web") == 1
        assert command("csr", "--list").output.count(site.target) == 1
        for days, left in ((6, 2), (8, 1), (79, 0)):
            jobs.erase_keys(timezone.now() + dt.timedelta(days=days))
            assert SigningRequest.objects.count() == left


def test_a_certificate_for_another_key_is_refused_and_the_request_stays(site, command):
    made = command("csr", site.target, "--name", "new.test", "--name", "10.0.0.1")
    request = x509.load_pem_x509_csr(made.output.encode())
    names = request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [str(name.value) for name in names] == ["new.test", "10.0.0.1"]

    wrong = command("rotate", site.target, "--signed", site.file(site.old.pem), "-y")
    assert (wrong.status, "key-mismatch" in wrong.output) == (3, True)
    itself = command("rotate", site.target, "--signed", site.file(made.output.encode()), "-y")
    assert "is a signing request" in itself.output

    stored = SigningRequest.objects.get()
    assert command("csr", "--show", stored.pk).output == stored.pem
    assert command("csr", "--discard", stored.pk).status == 0
    assert "There is no such signing request" in command("csr", "--show", stored.pk).output


@pytest.mark.parametrize(("name", "cause"), [("absent", "has no Secret"), ("A b", "not a valid")])
def test_a_request_needs_its_secret(command, namespace, name, cause):
    assert cause in command("csr", f"{namespace}/{name}").output
