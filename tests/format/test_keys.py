"""The runtime reads and writes usual public keys without the library's serializer, and must agree with it."""

import base64
import hashlib

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sealift_runtime.errors import UsageError
from sealift_runtime.format import keys

KEYS = [
    ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32)).public_key(),
    *(ec.derive_private_key(secret, ec.SECP256R1()).public_key() for secret in (1, 43, 379)),  # short y, short x
]


def pem(der):
    return b"-----BEGIN PUBLIC KEY-----\n%s-----END PUBLIC KEY-----\n" % base64.encodebytes(der)


@pytest.mark.parametrize("key", KEYS)
def test_a_key_has_the_librarys_encoding(key):
    text, der = (key.public_bytes(form, PublicFormat.SubjectPublicKeyInfo) for form in (Encoding.PEM, Encoding.DER))
    assert keys.to_pem(key) == text
    assert keys.from_pem(text, "it") == {hashlib.sha256(der).hexdigest(): key}
    for wrong in (der + b"\0", der[:-1]):
        with pytest.raises(UsageError):
            keys.from_pem(pem(wrong), "it")


def test_a_compressed_point_is_the_same_key_and_a_point_off_the_curve_is_refused():
    key = KEYS[1]
    prefix = bytes.fromhex("3039301306072a8648ce3d020106082a8648ce3d030107032200")
    compressed = pem(prefix + key.public_bytes(Encoding.X962, PublicFormat.CompressedPoint))
    [(fingerprint, loaded)] = keys.from_pem(compressed, "it").items()
    assert (
        fingerprint == hashlib.sha256(loaded.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).hexdigest()
    )
    assert fingerprint == keys.fingerprint(key)
    with pytest.raises(UsageError):
        keys.from_pem(pem(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)[:-1] + b"\0"), "it")
