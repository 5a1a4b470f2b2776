"""Recognize private keys and index passwords by their content, whatever their files are called."""

import re
from collections.abc import Iterable
from typing import Any

from sealift.pack.payload import Payload, matcher

OVERLAP = 1024  # how far past a chunk to look, for a key that spans two chunks

# A marker alone is common in source code; a key has a body. It may be indented, or inside a JSON string.
_MARKER = re.compile(b"PRIVATE KEY")
_BODY = re.compile(
    rb"(?: BLOCK)?-----(?:\s|\\[nr]|[\"'+,#>]|[\w-]+: [^\n\\]*)*+[A-Za-z0-9+/]{40}"  # PEM, OpenSSH, PGP
)
_OTHER = re.compile(rb"PuTTY-User-Key-File-\d: |AGE-SECRET-KEY-1[0-9A-Z]{58}")
_SEQUENCE = rb"\x30(?:[\x00-\x7f]|\x81.|\x82..)"
_DER = re.compile(
    _SEQUENCE
    + rb"(?:\x02\x01[\x00\x01]\x30.\x06"  # PKCS #8
    + rb"|\x02\x01\x00\x02[\x81\x82]"  # PKCS #1
    + rb"|\x02\x01\x01\x04[\x20\x30\x42]"  # SEC 1
    + rb"|" + _SEQUENCE + rb"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0d"  # encrypted PKCS #8
    + rb"|\x02\x01\x03" + _SEQUENCE + rb"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01)",  # PKCS #12
    re.DOTALL,
)  # fmt: skip
_KEY_FILE = 16 << 10
_MAX_LISTED = 50


def record(payload: Payload, allowed_keys: list[str], named_credentials: list[str]) -> dict[str, Any]:
    """The scan itself runs during packing, and fails the build. This records which files it lets through."""
    is_allowed = matcher(allowed_keys).match
    paths = (
        [path for path, member in payload.members.items() if member.size and is_allowed(path)] if allowed_keys else []
    )
    if not (allowed := sorted({*paths, *named_credentials})):
        return {"status": "passed"}
    return {"status": "waived", "allowed": allowed[:_MAX_LISTED], "allowed_count": len(allowed)}


def find(data: bytes, passwords: Iterable[bytes], *, at_start: bool) -> str | None:
    """What kind of secret these bytes hold, if any."""
    if at_start and len(data) <= _KEY_FILE:
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            data = data.replace(b"\0", b"")
        if _DER.match(data) or ((b"AGE-SECRET-KEY-1" in data or data.startswith(b"PuTTY")) and _OTHER.search(data)):
            return "a private key"
    for marker in _MARKER.finditer(data):
        if b"-----BEGIN " in data[max(marker.start() - 32, 0) : marker.start()] and _BODY.match(data, marker.end()):
            return "a private key"
    return "the password of a package index" if any(password in data for password in passwords) else None
