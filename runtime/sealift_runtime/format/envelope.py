"""DSSE envelopes, each in a slot with room for later signatures."""

import binascii
import json
from typing import NamedTuple

from sealift_runtime.errors import DamagedError, SealiftError

SIGNATURE_ROOM = 4096
MAX_SLOT = 1 << 20


class Signature(NamedTuple):
    keyid: str
    sig: bytes


class Envelope(NamedTuple):
    payload_type: str
    payload: bytes
    signatures: tuple[Signature, ...] = ()

    def signed_bytes(self) -> bytes:
        """DSSE's pre-authentication encoding."""
        kind = self.payload_type.encode()
        return b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(self.payload), self.payload)

    def to_json(self) -> bytes:
        document = {
            "payloadType": self.payload_type,
            "payload": _base64(self.payload),
            "signatures": [{"keyid": s.keyid, "sig": _base64(s.sig)} for s in self.signatures],
        }
        return json.dumps(document, separators=(",", ":")).encode()

    def to_slot(self) -> bytes:
        """The size depends on the payload alone, so one more signature moves nothing."""
        size = len(self._replace(signatures=()).to_json()) + SIGNATURE_ROOM
        text = self.to_json()
        if len(text) > size or size > MAX_SLOT:
            raise SealiftError(
                f"a signed document takes at most {MAX_SLOT} bytes, {SIGNATURE_ROOM} of them for signatures; "
                f"this one has {len(text)}"
            )
        return text.ljust(size)


def from_slot(slot: bytes, payload_type: str, path: str) -> Envelope:
    """Parse untrusted bytes. Whatever does not encode back to the same bytes is refused."""
    try:
        document = json.loads(slot)
        signatures = tuple(Signature(str(s["keyid"]), binascii.a2b_base64(s["sig"])) for s in document["signatures"])
        envelope = Envelope(payload_type, binascii.a2b_base64(document["payload"]), signatures)
        if envelope.to_slot() == slot:
            return envelope
    except (ValueError, TypeError, KeyError, RecursionError, SealiftError):
        pass
    raise DamagedError(f"{path} is damaged: it is not a well-formed signature envelope")


def _base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()
