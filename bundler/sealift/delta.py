"""Write a delta: the same signed release, with only the chunks and table entries that the base release lacks."""

import itertools
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from sealift.pack import assembly, codec, output
from sealift.pack.ordered_writer import OrderedWriter
from sealift.signing.keys import Signer
from sealift_runtime import disk, integrity
from sealift_runtime.bundle import Bundle
from sealift_runtime.errors import UntrustedError, UsageError
from sealift_runtime.format import delta, documents, table, tar
from sealift_runtime.media.loader import open_source
from sealift_runtime.root import Root
from sealift_runtime.trust import Trust

_TOKENS = re.compile(rb"[^\[\n]*[\[\n]|[^\[\n]+")  # a path, or one chunk of a file
_MIN_COPY_LENGTH = 24
_NEEDS_FULL = "A delta is made from two full bundles."


class DeltaResult(NamedTuple):
    release_id: str
    base_id: str
    bytes: int
    full_bytes: int
    chunk_bytes: int


class _Base(NamedTuple):
    release_id: str
    release: documents.Release
    table: table.Table


def difference(base: bytes, new: bytes) -> bytes:
    """The copy and insert instructions that turn one file table into another, for `format.delta.apply`."""
    starts: dict[bytes, int] = {}
    for match in _TOKENS.finditer(base):
        starts.setdefault(match[0], match.start())
    runs: list[tuple[int, int] | bytearray] = []  # a range of the base, or new bytes
    for token in (found[0] for found in _TOKENS.finditer(new)):
        last = runs[-1] if runs else None
        if isinstance(last, tuple) and base.startswith(token, last[1]):
            runs[-1] = last[0], last[1] + len(token)
        elif len(token) >= _MIN_COPY_LENGTH and token in starts:
            runs.append((starts[token], starts[token] + len(token)))
        elif isinstance(last, bytearray):
            last += token
        else:
            runs.append(bytearray(token))
    steps, in_base = [], 0
    for run in runs:
        steps.append(
            b"=%d %d\n" % (run[0] - in_base, run[1] - run[0])
            if isinstance(run, tuple)
            else b"+%d\n%s" % (len(run), run)
        )
        in_base = run[1] if isinstance(run, tuple) else in_base
    return b"".join(steps)


def write(old_path: str, new_path: str, signer: Signer, trust: Trust | None, destination: Path) -> DeltaResult:
    old = _read_base(old_path)
    with open_source(new_path) as new_source:
        new = Bundle(new_source, trust, at_least=1)
        _require_compatible(old, new, signer)
        carried = delta.carried(new.table, old.table)
        with output.atomic_output(destination) as fd, tempfile.TemporaryFile(dir=destination.parent) as scratch:
            offsets = itertools.accumulate((span.length for span in carried), initial=0)
            offset_of = {span.sha256: offset for span, offset in zip(carried, offsets, strict=False)}

            def keep(span: tar.Span, chunk: memoryview) -> None:
                if span.sha256 in offset_of:
                    disk.write_at(scratch.fileno(), chunk, offset_of[span.sha256])

            def read(piece: tar.Piece) -> bytes:
                return (
                    piece
                    if isinstance(piece, bytes)
                    else os.pread(scratch.fileno(), piece.length, offset_of[piece.sha256])
                )

            new.unpack(keep, "reading")
            steps = difference(bytes(old.table.content), bytes(new.table.content))
            base = documents.Delta(old.release_id, old.release.version, old.release.table_sha256, len(steps))
            packing, front = (
                new.packing._replace(delta=base),
                assembly.table_segments(table.DIFFERENCE_PATH, bytearray(steps)),
            )
            groups: list[list[tar.Piece]] = [[part.tobytes()] for part in front]
            groups += assembly.group(delta.pieces(carried))
            infos = [assembly.PLACEHOLDER] * len(groups)
            ordered = OrderedWriter(
                fd, len(assembly.head_and_trailer(new.envelope, packing, new.chain, infos, signer)[0])
            )

            def make(number: int, _: memoryview) -> list[memoryview]:
                large, content = assembly.large_chunk(groups[number]), memoryview(b"".join(map(read, groups[number])))
                infos[number], buffers = assembly.store(content, codec.small, large.sha256 if large else None)
                return buffers

            ordered.fill(len(groups), make)
            length = ordered.close(*assembly.head_and_trailer(new.envelope, packing, new.chain, infos, signer))
    return DeltaResult(new.release_id, old.release_id, length, new.length, sum(span.length for span in carried))


def _read_base(path: str) -> _Base:
    """A full bundle, or the active release of an install root. It is not verified: hosts verify what they reuse."""
    if (root := Root(Path(path))).marker.exists():
        folder = root.active()
        signed = integrity.read_envelope(folder)
        release = documents.Release.decode(signed.payload)
        return _Base(signed.digest, release, integrity.read_table(folder, release.table_sha256))
    with open_source(path) as source:
        bundle = Bundle(source, None)
        bundle.require_full(_NEEDS_FULL)
        return _Base(bundle.release_id, bundle.release, bundle.table)


def _require_compatible(old: _Base, new: Bundle, signer: Signer) -> None:
    new.require_full(_NEEDS_FULL)
    if old.release.name != new.release.name:
        raise UsageError(
            f"a delta needs two releases of one application, found {old.release.name} and {new.release.name}"
        )
    if old.release_id == new.release_id:
        raise UsageError("the two bundles hold the same release, so no delta is needed")
    trust = new.trust or (Trust.of_chain(new.chain) if new.chain else None)
    known = trust.root.release.keys if trust else [signature.keyid for signature in new.envelope.signatures]
    if signer.fingerprint not in known:
        remedy = "Use a key that signed the new bundle, or pass --trust with the trust root that the hosts have."
        raise UntrustedError(
            f"hosts may refuse this delta: {signer.fingerprint} is not a known release key", remedy=remedy
        )
