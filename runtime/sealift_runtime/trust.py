"""Every trust decision, with no I/O. Nothing inside a bundle can make it trusted."""

import hashlib
import re
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from sealift_runtime.errors import DamagedError, UntrustedError, UsageError
from sealift_runtime.format.envelope import Envelope

PublicKey = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey

_PEM = re.compile(r"-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----")


def supported(key: object, origin: str) -> PublicKey:
    if isinstance(key, ed25519.Ed25519PublicKey) or (
        isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)
    ):
        return key
    raise UsageError(
        f"{origin}: expected an ECDSA P-256 or Ed25519 key, found another kind",
        remedy="`sealift keygen NAME` makes one.",
    )


def fingerprint(key: PublicKey) -> str:
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def to_pem(key: PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


class Trust(NamedTuple):
    """The keys whose signature a host accepts, by fingerprint. Any one of them is enough."""

    keys: dict[str, PublicKey]

    @classmethod
    def decode(cls, content: bytes, origin: str) -> "Trust":
        text = content.replace(b"\0", b"").decode("latin-1")  # PEM is ASCII; a shell may have saved UTF-16
        if "PRIVATE KEY-----" in text:
            raise UsageError(
                f"{origin}: expected a public key, found a private one",
                remedy="Use the .pub file. The private key should never leave the staging side.",
            )
        try:
            keys = [serialization.load_pem_public_key(pem.encode()) for pem in _PEM.findall(text)]
        except (ValueError, UnsupportedAlgorithm):
            keys = []
        if not keys or len(keys) != text.count("-----BEGIN"):
            raise UsageError(
                f"{origin}: expected only whole PEM public keys (-----BEGIN PUBLIC KEY-----)",
                remedy="Use the .pub file that `sealift keygen` wrote.",
            )
        return cls({fingerprint(key): key for key in (supported(key, origin) for key in keys)})

    def encode(self) -> bytes:
        return b"".join(map(to_pem, self.keys.values()))

    def signers(self, envelope: Envelope, what: str) -> list[str]:
        """The trusted keys that signed. Raises unless there is one and none of theirs is false."""
        message = envelope.signed_bytes()
        found = set()
        for keyid, signature in envelope.signatures:
            if key := self.keys.get(keyid):
                if not _is_valid(key, signature, message):
                    raise DamagedError(f"{what} does not match its signature by key {keyid}")
                found.add(keyid)
        if not found:
            raise UntrustedError(
                f"{what} is not signed by a trusted key",
                [f"signed by: {signature.keyid}" for signature in envelope.signatures]
                + [f"trusted:   {keyid}" for keyid in self.keys],
                remedy="Compare these fingerprints with the one that reached you apart from the media.",
            )
        return sorted(found)


def choose(pinned: Trust | None, offered: Trust | None) -> Trust:
    """The first install pins its keys. After that, a key file on the command line cannot widen them."""
    if pinned is None:
        if offered is None:
            raise UsageError("this root trusts no key yet", remedy="Pass --trust FILE, the signer's .pub file.")
        return offered
    if offered and (strangers := offered.keys.keys() - pinned.keys.keys()):
        raise UntrustedError(
            "--trust names a key that this root was not set up with",
            [f"offered: {keyid}" for keyid in sorted(strangers)] + [f"pinned:  {keyid}" for keyid in pinned.keys],
            remedy="Leave out --trust to use the pinned keys, or install into a new root.",
        )
    return pinned


def _is_valid(key: PublicKey, signature: bytes, message: bytes) -> bool:
    try:
        if isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, message)
        else:
            key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return True
