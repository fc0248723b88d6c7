"""The outside CA that answers a signing request."""

import datetime as dt

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization


def sign_request(text, ca):
    request, now = x509.load_pem_x509_csr(text.encode()), dt.datetime.now(dt.UTC)
    assert request.is_signature_valid
    builder = x509.CertificateBuilder(
        issuer_name=ca.cert.subject,
        subject_name=request.subject,
        public_key=request.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - dt.timedelta(hours=1),
        not_valid_after=now + dt.timedelta(days=90),
        extensions=list(request.extensions),
    )
    return builder.sign(ca.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
