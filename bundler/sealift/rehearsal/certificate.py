"""A throwaway TLS certificate, because the site's real one is never on staging."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from sealift.rehearsal.layout import HOSTNAME


def certificate_and_key() -> tuple[str, str]:
    """Both as PEM."""
    private, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={HOSTNAME}")
    unsigned = x509.CertificateBuilder(name, name, private.public_key(), 1, now, now + timedelta(1))
    certificate = unsigned.sign(private, SHA256()).public_bytes(Encoding.PEM)
    return certificate.decode(), private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
