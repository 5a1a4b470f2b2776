"""Signing keys: making them, opening them and signing with them."""

import getpass
import os
import re
import sys
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from sealift_runtime import disk, trust
from sealift_runtime.errors import UsageError
from sealift_runtime.format import documents
from sealift_runtime.format.envelope import Envelope, Signature

PASSPHRASE_VARIABLE = "SEALIFT_PASSPHRASE"

PrivateKey = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey


class Signer:
    def __init__(self, key: PrivateKey) -> None:
        self._key = key
        self.public_key = key.public_key()
        self.fingerprint = trust.fingerprint(self.public_key)

    def sign(self, envelope: Envelope) -> Envelope:
        """Add a signature. Both algorithms are deterministic here, so one input gives one bundle."""
        message = envelope.signed_bytes()
        if isinstance(self._key, ed25519.Ed25519PrivateKey):
            signature = self._key.sign(message)
        else:
            signature = self._key.sign(message, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))
        return envelope._replace(signatures=(*envelope.signatures, Signature(self.fingerprint, signature)))


def paths(folder: Path, name: str) -> tuple[Path, Path]:
    """Where a new key pair goes. Never over an old one: hosts that pinned it would be stranded."""
    if not re.fullmatch(documents.NAME, name):
        raise UsageError(f"a key's name takes letters, digits, `.`, `_` and `-`, found {name!r}")
    pair = folder / f"{name}.key", folder / f"{name}.pub"
    if taken := [str(path) for path in pair if os.path.lexists(path)]:
        raise UsageError("this key already exists", taken, remedy="Choose another name.")
    return pair


def generate(private: Path, public: Path, algorithm: str, passphrase: bytes | None) -> Signer:
    key = ed25519.Ed25519PrivateKey.generate() if algorithm == "ed25519" else ec.generate_private_key(ec.SECP256R1())
    protection = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    private.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(private, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, protection))
    disk.fsync(private)
    disk.write_file(public, trust.to_pem(key.public_key()))
    return Signer(key)


def load(path: Path, passphrase_file: Path | None) -> Signer:
    try:
        pem = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}", remedy="`sealift keygen NAME` makes a key.") from error
    passphrase = read_passphrase(passphrase_file, path) if b"ENCRYPTED" in pem else None
    try:
        key = serialization.load_pem_private_key(pem, passphrase)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        if passphrase:
            raise UsageError(f"{path}: the passphrase is wrong") from error
        raise UsageError(f"{path}: expected a PEM private key", remedy="--key takes the .key file.") from error
    trust.supported(key.public_key(), str(path))
    assert isinstance(key, PrivateKey)
    return Signer(key)


def read_passphrase(file: Path | None, key: Path, *, new: bool = False) -> bytes:
    if file:
        passphrase = b"".join(file.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()[:1])
    elif PASSPHRASE_VARIABLE in os.environ:
        passphrase = os.fsencode(os.environ[PASSPHRASE_VARIABLE])
    elif sys.stdin.isatty():
        try:
            passphrase = getpass.getpass(f"Passphrase for {key}: ").encode()
            if new and passphrase != getpass.getpass("Once more: ").encode():
                raise UsageError("the two passphrases differ")
        except EOFError:
            passphrase = b""
    else:
        passphrase = b""
    if not passphrase:
        ways = f"Type it at a terminal, pass --passphrase-file FILE or set {PASSPHRASE_VARIABLE}."
        remedy = f"{ways} For a test key, pass --no-passphrase." if new else ways
        raise UsageError(f"{key} needs a passphrase, and none was given", remedy=remedy)
    return passphrase
