"""The two signed documents: the release says what is installed, the packing how one file carries it."""

import hashlib
import json
import re
from typing import Any, NamedTuple

from sealift_runtime import __version__
from sealift_runtime.errors import MalformedError, UnfitError
from sealift_runtime.format.segments import MAX_SEGMENTS
from sealift_runtime.format.table import MAX_TABLE

FORMAT = 1
FEATURES: frozenset[str] = frozenset()  # the names in `requires` that this runtime understands
MAX_CONFIG = 16 << 20

RELEASE_TYPE = "application/vnd.sealift.release+json"
PACKING_TYPE = "application/vnd.sealift.packing+json"

NAME = r"\w[\w.-]{0,62}"
VERSION = r"[0-9A-Za-z][0-9A-Za-z.+!_-]{0,63}"
VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
_SHA256 = r"[0-9a-f]{64}"
_DOTTED = r"[0-9]{1,3}\.[0-9]{1,3}"
_MOST_BYTES = 1 << 53
_ARGUMENT = "[^\0\ud800-\udfff]*"


class Config(NamedTuple):
    path: str
    sha256: str
    md5: str

    @classmethod
    def of(cls, path: str, content: bytes) -> "Config":
        md5 = hashlib.md5(content, usedforsecurity=False)
        return cls(path, hashlib.sha256(content).hexdigest(), md5.hexdigest())


class GpuNeeds(NamedTuple):
    cuda: str
    native: tuple[str, ...] = ()  # capabilities, such as 8.6 and 12.0a
    ptx: tuple[str, ...] = ()
    memory: int = 0  # spread over the cards
    memory_per_card: int = 0
    cards: int = 0  # so many, in equal parts; 0 is all that there are
    share: int = 100  # the percentage of each card that the engine takes
    devices: tuple[int, ...] = ()  # only the cards with these numbers


class Needs(NamedTuple):
    """What the host must offer. None, zero and empty ask nothing."""

    arch: str | None = None
    glibc: str | None = None
    cpu_flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    executes: bool = False  # it runs or loads its own files
    memory: int = 0
    gpu: GpuNeeds | None = None
    uses: tuple[str, ...] = ()  # the words that the matrix's rules go by
    engine_version: str | None = None
    matrix: dict[str, Any] | None = None  # the site's own rows

    @property
    def takes_matrix(self) -> bool:
        return bool(self.gpu or self.uses or self.matrix)

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"gpu": self.gpu and self.gpu._asdict()}

    @classmethod
    def decode(cls, host: "_Fields") -> "Needs":
        gpu = None
        if host.has("gpu"):
            inner = host.child("gpu")
            gpu = GpuNeeds(
                cuda=inner.text("cuda", _DOTTED),
                native=tuple(inner.texts("native", pattern=f"{_DOTTED}[af]?")),
                ptx=tuple(inner.texts("ptx", pattern=f"{_DOTTED}[af]?")),
                memory=inner.number("memory", _MOST_BYTES),
                memory_per_card=inner.number("memory_per_card", _MOST_BYTES),
                cards=inner.number("cards", 1024),
                share=inner.number("share", 100),
                devices=tuple(inner.numbers("devices", 1024)),
            )
        return cls(
            arch=host.text("arch") if host.has("arch") else None,
            glibc=host.text("glibc", _DOTTED) if host.has("glibc") else None,
            cpu_flags=tuple(host.texts("cpu_flags")),
            libraries=tuple(host.texts("libraries")),
            executes=host.values.get("executes") is True,
            memory=host.number("memory", _MOST_BYTES),
            gpu=gpu,
            uses=tuple(host.texts("uses")),
            engine_version=host.text("engine_version", VERSION) if host.has("engine_version") else None,
            matrix=host.child("matrix").values if host.has("matrix") else None,
        )


class Release(NamedTuple):
    name: str
    version: str
    start: list[str]
    env: dict[str, str]
    state_version: int
    host: Needs
    config: Config | None
    contents: dict[str, Any]  # for people; the runtime acts on none of it
    table_length: int = 0
    table_sha256: str = ""

    def encode(self) -> bytes:
        nested = {"host": self.host.to_json(), "config": self.config and self.config._asdict()}
        return _encode(self._asdict() | nested)

    @classmethod
    def decode(cls, payload: bytes) -> "Release":
        fields = _Fields.parse(payload, "release")
        config = None
        if fields.has("config"):
            inner = fields.child("config")
            config = Config(inner.text("path"), inner.text("sha256", _SHA256), inner.text("md5", "[0-9a-f]{32}"))
        env = fields.child("env")
        return cls(
            name=fields.text("name", NAME),
            version=fields.text("version", VERSION),
            start=fields.texts("start", least=1),
            env={name: env.text(name) for name in env.names(VARIABLE)},
            state_version=fields.number("state_version", 1 << 31),
            host=Needs.decode(fields.child("host")),
            config=config,
            contents=fields.child("contents").values,
            table_length=fields.number("table_length", MAX_TABLE),
            table_sha256=fields.text("table_sha256", _SHA256),
        )


class Packing(NamedTuple):
    release_id: str
    segment_count: int
    segments_sha256: str
    crc32: str  # of the content of all segments
    checks: dict[str, Any]  # what staging found, for people; kept here so that it cannot move the release id

    def encode(self) -> bytes:
        return _encode(self._asdict())

    @classmethod
    def decode(cls, payload: bytes) -> "Packing":
        fields = _Fields.parse(payload, "packing")
        return cls(
            release_id=fields.text("release_id", _SHA256),
            segment_count=fields.number("segment_count", MAX_SEGMENTS),
            segments_sha256=fields.text("segments_sha256", _SHA256),
            crc32=fields.text("crc32", "[0-9a-f]{8}"),
            checks=fields.child("checks").values,
        )


def release_id(payload: bytes) -> str:
    return hashlib.sha256(payload).hexdigest()


def _encode(fields: dict[str, Any]) -> bytes:
    document = {"format": FORMAT, "requires": [], **fields}
    return json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


class _Fields:
    """A JSON object whose members are checked as they are taken. Members nobody asks for are ignored."""

    def __init__(self, values: Any, where: str) -> None:
        if not isinstance(values, dict):
            raise MalformedError(f"{where} must be a JSON object, found {values!r:.80}")
        self.values: dict[str, Any] = values
        self._where = where

    @classmethod
    def parse(cls, payload: bytes, where: str) -> "_Fields":
        try:
            fields = cls(json.loads(payload.decode(), object_pairs_hook=_unique), where)
        except (ValueError, RecursionError) as error:
            raise MalformedError(f"the {where} document is not valid JSON: {error}") from error
        version = fields.number("format", 1 << 31)
        unknown = [f"format {version}"] if version != FORMAT else set(fields.texts("requires")) - FEATURES
        if unknown:
            raise UnfitError(
                f"the {where} needs {', '.join(sorted(unknown))}, which runtime {__version__} cannot read",
                remedy="Bring over the runtime of the sealift version that built it.",
            )
        return fields

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def child(self, name: str) -> "_Fields":
        return _Fields(self.values.get(name), f"{self._where}.{name}")

    def names(self, pattern: str) -> list[str]:
        return [self._matching(name, name, pattern) for name in self.values]

    def text(self, name: str, pattern: str = _ARGUMENT) -> str:
        return self._matching(name, self.values.get(name), pattern)

    def texts(self, name: str, least: int = 0, pattern: str = _ARGUMENT) -> list[str]:
        items = self.values.get(name)
        if not isinstance(items, list) or len(items) < least:
            raise self._invalid(name, items, f"a list of at least {least} texts")
        return [self._matching(name, item, pattern) for item in items]

    def numbers(self, name: str, most: int) -> list[int]:
        if not isinstance(items := self.values.get(name), list):
            raise self._invalid(name, items, "a list of whole numbers")
        return [_Fields({name: item}, self._where).number(name, most) for item in items]

    def number(self, name: str, most: int) -> int:
        value = self.values.get(name)
        if type(value) is not int or not 0 <= value <= most:
            raise self._invalid(name, value, f"a whole number from 0 to {most}")
        return value

    def _matching(self, name: str, value: object, pattern: str) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise self._invalid(name, value, "text" if pattern == _ARGUMENT else f"text matching {pattern}")
        return value

    def _invalid(self, name: str, value: object, expected: str) -> MalformedError:
        return MalformedError(f"{self._where}.{name} must be {expected}, found {value!r:.80}")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"the key {name!r} appears twice")
        values[name] = value
    return values
