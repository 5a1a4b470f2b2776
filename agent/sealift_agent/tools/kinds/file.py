"""Read, tail and write text files under one folder."""

import asyncio
import codecs
import os
from pathlib import Path
from typing import Any

from sealift_agent import disk, web
from sealift_agent.errors import Failure, Fault, Unreached
from sealift_agent.tools import paths
from sealift_agent.tools.kinds import Call
from sealift_agent.tools.spec import FileTool


class File:
    def __init__(self, tool: FileTool) -> None:
        self._tool = tool

    async def call(self, call: Call) -> Any:
        path = paths.inside(self._tool.folder, call.arguments["path"])
        if self._tool.file == "write":
            return await asyncio.to_thread(self._write, path, call.arguments["content"].encode(self._tool.encoding))
        if self._tool.file == "tail":
            return await asyncio.to_thread(self._tail, path, int(call.arguments.get("lines", 100)))
        return await asyncio.to_thread(self._read, path)

    async def probe(self) -> None:
        if self._tool.file != "write" and not await asyncio.to_thread(self._tool.folder.is_dir):
            raise Unreached("unavailable", f"{self._tool.folder} is not a folder")

    def _read(self, path: Path) -> dict[str, str]:
        with paths.reading(path) as file:
            content = file.read(self._tool.max_output_bytes + 1)
        self._require_small(len(content))
        try:
            encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else self._tool.encoding
            return {"content": content.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n")}
        except UnicodeError as error:
            raise Failure("file_unreadable", f"{path.name} is not {self._tool.encoding} text") from error

    def _tail(self, path: Path, count: int) -> dict[str, list[str]]:
        """A log may be cut inside a character, so what cannot be decoded is marked and not refused."""
        blocks, found = [], 0
        with paths.reading(path) as file:
            size = start = file.seek(0, os.SEEK_END)
            while start and found <= count and size - start <= self._tool.max_output_bytes:
                end, start = start, max(start - (1 << 16), 0)
                blocks.append(os.pread(file.fileno(), end - start, start))
                found += blocks[-1].count(b"\n")
        lines = b"".join(reversed(blocks)).removesuffix(b"\n").split(b"\n")[-count:] if size else []
        self._require_small(sum(len(line) + 1 for line in lines))
        decoded = _decoded(lines, self._tool.encoding)
        return {"lines": [line.removeprefix("\ufeff").removesuffix("\r") for line in decoded]}

    def _write(self, path: Path, content: bytes) -> dict[str, Any]:
        if any(len(os.fsencode(part)) > 255 for part in path.parts):
            raise Failure("path_not_allowed", "a name has at most 255 bytes")
        try:
            with paths.parent_of(path, make=True) as parent, disk.opened(".", os.O_RDONLY, parent) as folder:
                disk.create_in(folder, path.name, content, 0o640, replace=self._tool.overwrite)
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise Failure("file_exists", f"{path.name} or a part of its path exists already") from error
        except OSError as error:
            raise Fault("tool_failed", f"cannot write {path.name}: {error.strerror}") from error
        return {"path": str(path.relative_to(self._tool.folder)), "bytes": len(content)}

    def _require_small(self, size: int) -> None:
        if size > self._tool.max_output_bytes:
            too_large = web.too_large(self._tool.max_output_bytes)
            raise Failure(too_large.code, too_large.message)  # the caller chose the file


def _decoded(lines: list[bytes], encoding: str) -> list[str]:
    """A log that is not UTF-8 but reads as common Chinese is GBK. Its writers may differ, so each line is judged."""
    as_utf8 = [_as("utf-8", line) for line in lines]
    if not any(text is None and _as("gb2312", line) for line, text in zip(lines, as_utf8, strict=True)):
        return [line.decode(encoding, "replace") for line in lines]
    # A short GBK word can pass for two-byte UTF-8, and Chinese in UTF-8 has three.
    return [
        line.decode("utf-8" if text and max(text) >= "\u0800" else "gb18030", "replace")
        for line, text in zip(lines, as_utf8, strict=True)
    ]


def _as(encoding: str, line: bytes) -> str | None:
    """Its end may be cut."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(line)
    except UnicodeError:
        return None
