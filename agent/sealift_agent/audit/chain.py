"""How audit lines are chained, and how a log is held against its head."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pydantic_core

from sealift_agent import values

PRUNED = "audit:pruned"
HEAD_LOST = "audit:head_lost"
HEAD_BYTES = 256
_SEALED = re.compile(rb'(\{.*),"hash":"([0-9a-f]{64})"\}\n')


class Head(NamedTuple):
    """The last line, and where it ends."""

    seq: int = 0
    hash: str = "0" * 64
    file: str = ""
    size: int = 0

    def encode(self) -> bytes:
        return f"{values.dump(self._asdict()):<{HEAD_BYTES - 1}}\n".encode()

    @classmethod
    def decode(cls, content: bytes) -> "Head | None":
        try:
            head = cls(**json.loads(content))
        except (ValueError, TypeError):
            return None
        return head if list(map(type, head)) == [int, str, str, int] and "/" not in head.file else None


def seal(facts: dict[str, Any], after: Head) -> tuple[bytes, str]:
    """The line, and its hash: the SHA-256 of all that stands before `,"hash"`."""
    body = values.dump({"seq": after.seq + 1, **facts, "prev": after.hash}).encode().removesuffix(b"}")
    digest = hashlib.sha256(body).hexdigest()
    return b'%s,"hash":"%s"}\n' % (body, digest.encode()), digest


def unseal(line: bytes) -> dict[str, Any] | None:
    if not (found := _SEALED.fullmatch(line)) or hashlib.sha256(found[1]).hexdigest().encode() != found[2]:
        return None
    try:
        facts = dict(pydantic_core.from_json(line))
    except ValueError:
        return None
    return facts if isinstance(facts.get("seq"), int) and {"prev", "step_name"} <= facts.keys() else None


def files(folder: Path) -> list[Path]:
    return sorted(folder.glob("audit-????-??-??.jsonl"))


def lines(folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in files(folder):
        with path.open("rb") as file:
            yield from ((f"{path}:{number}", line) for number, line in enumerate(file, 1))


def verify(folder: Path, heads: list[Head]) -> tuple[Head, list[str]]:
    """The last line, and every problem. Each of the heads was once the last line, so it must be in the log."""
    problems, last, first, pruned, damaged = [], Head(), None, 0, 0
    newest = max((head.seq for head in heads), default=0)
    for where, line in lines(folder):
        if not line.endswith(b"\n") and last.seq >= newest:
            break  # being written at this moment, or never finished and so never relied on
        if (facts := unseal(line)) is None:
            problems.append(f"{where}: this line was edited or cut")
            damaged += 1
            continue
        if first is None:
            first = where, facts["seq"] - damaged
        elif facts["seq"] != last.seq + 1 + damaged:
            problems.append(f"{where}: expected line {last.seq + 1 + damaged} of the chain, found {facts['seq']}")
        elif not damaged and facts["prev"] != last.hash:
            problems.append(f"{where}: the line before this one was replaced")
        last, damaged = Head(facts["seq"], facts["hash"]), 0
        if any(head.seq == last.seq and head.hash != last.hash for head in heads):
            problems.append(f"{where}: the head has another hash for this line, so the chain was rewritten")
        if facts["step_name"] == HEAD_LOST:
            problems.append(f"{where}: the head was lost before this line, so the end may have been cut")
        if facts["step_name"] == PRUNED:
            pruned = int(facts.get("through", 0))
    if first and first[1] > pruned + 1:
        problems.append(f"{first[0]}: the chain starts at line {first[1]}, and only {pruned} were pruned")
    if newest > last.seq + damaged:
        problems.append(f"{folder}: the end was cut: the head is line {newest}, and the log ends at {last.seq}")
    return last, problems
