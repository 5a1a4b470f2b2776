"""Keep what was computed from files of the build cache, such as a wheel's compressed segments, for later builds.

The build engineer's own files get no memo. They are read at every build, and never copied into the cache.
"""

import hashlib
import json
from contextlib import suppress
from typing import Any

from isal import isal_zlib

from sealift.cache import Cache, digest
from sealift.pack.payload import Run
from sealift_runtime import __version__

_CHECKSUM = 4


class Memo:
    """Each value has a checksum. One that is damaged, or was cut short by a power failure, counts as missing."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    @classmethod
    def of(cls, run: Run, cache: Cache | None, inputs: object) -> "Memo | None":
        """None unless all the files are in the cache. `inputs` is everything else that the values depend on."""
        sources = (member.source for member in run.values() if member.type == "file")
        if cache is None or (entry := cache.entry_holding(sources)) is None:
            return None
        key = hashlib.sha256(json.dumps([__version__, inputs, run], default=repr).encode()).hexdigest()
        return cls(f"{cache.area(f'segments-{digest(entry)[:20]}')}/{key[:32]}")

    def get(self, name: str) -> tuple[Any, memoryview] | None:
        """The JSON value, and the bytes that go with it."""
        with suppress(FileNotFoundError), open(f"{self._prefix}-{name}", "rb", buffering=0) as file:
            stored = file.readall()
            if _checksum(memoryview(stored)[_CHECKSUM:]) == stored[:_CHECKSUM] and len(stored) > _CHECKSUM:
                end = stored.index(b"\n", _CHECKSUM)
                return json.loads(stored[_CHECKSUM:end]), memoryview(stored)[end + 1 :]
        return None

    def put(self, name: str, value: object, content: bytes | memoryview = b"") -> None:
        """Builds that put the same value at once write the same bytes, so they need no lock."""
        line = json.dumps(value).encode() + b"\n"
        with open(f"{self._prefix}-{name}", "wb") as file:
            file.writelines([_checksum(line, content), line, content])


def _checksum(*parts: bytes | memoryview) -> bytes:
    crc = 0
    for part in parts:
        crc = isal_zlib.crc32(part, crc)
    return crc.to_bytes(_CHECKSUM)
