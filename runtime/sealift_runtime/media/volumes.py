"""A bundle read straight from its volumes. Only repaired blocks, and those that wait for another disc, are kept."""

import os
import tempfile
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from sealift_runtime import disk
from sealift_runtime.console import Progress, say
from sealift_runtime.errors import DamagedError
from sealift_runtime.media.source import Job, Source
from sealift_runtime.media.volume_set import VolumeSet, name_volumes
from sealift_runtime.messages import tr
from sealift_runtime.workers import run_jobs

_READ_AHEAD = 32  # stripes


class _NotMountedError(Exception):
    pass


class Volumes(Source):
    can_fork = False

    def __init__(self, volume_set: VolumeSet, scratch: Path | None) -> None:
        self._set, self._layout, self._scratch = volume_set, volume_set.layout, scratch
        self.name = tr(
            "the volumes of {name} {version}", name=volume_set.layout.name, version=volume_set.layout.version
        )
        self._held: set[int] = set()  # blocks that are in the scratch file, each at its place in the bundle
        self._is_running = False
        if volume_set.lost:
            volume_set.require_repairable(volume_set.worst_stripes())

    def expect_length(self, length: int) -> None:
        if length != self._layout.length:
            raise DamagedError(
                tr(
                    "{name} hold {found} bytes; the signed bundle has {length}",
                    name=self.name,
                    found=self._layout.length,
                    length=length,
                )
            )

    def expect_end(self, offset: int) -> None:
        """Read the parity blocks too, so that the operator learns of all damage to the media."""
        layout, volume_set = self._layout, self._set
        for block in range(layout.length // layout.block, layout.blocks):
            volume_set.read(block)
        if lost := volume_set.lost:
            say(tr("warning: {volumes} missing; the data was repaired from the parity", volumes=name_volumes(lost)))
        if damaged := volume_set.damaged():
            say(tr("warning: {volumes} damaged; the data was repaired from the parity", volumes=name_volumes(damaged)))

    def condition(self) -> dict[str, Any]:
        volume_set = self._set
        return {
            "volumes": {
                "count": self._layout.volumes,
                "missing": sorted(volume_set.lost),
                "damaged": sorted(volume_set.damaged()),
            }
        }

    def read_into(self, buffers: list[memoryview], offset: int) -> None:
        length = sum(map(len, buffers))
        if offset + length > self._layout.length:
            raise DamagedError(
                tr("{name} are cut short: they end after {length} bytes", name=self.name, length=self._layout.length)
            )
        if not self._is_running:
            self.run(lambda: [(offset, length, buffers)], lambda job, _: self.read_into(job, offset))
            return
        parts = [self._block(block) for block in self._layout.covering(offset, length)]
        if None in parts:
            raise _NotMountedError
        content, at = memoryview(b"".join(filter(None, parts))), offset % self._layout.block
        for buffer in buffers:
            buffer[:] = content[at : at + len(buffer)]
            at += len(buffer)

    def run(self, jobs: Callable[[], Iterable[tuple[int, int, Job]]], work: Callable[[Job, memoryview], None]) -> None:
        """Run every job that the mounted volumes allow. Then ask for another volume, or repair, and repeat."""
        done: set[int] = set()
        waiting: list[range] = []

        def attempt(located: tuple[int, int, Job], buffer: memoryview) -> None:
            offset, length, job = located
            blocks = self._layout.covering(offset, length)
            try:
                if not all(block in self._held or self._set.is_mounted(block) for block in blocks):
                    raise _NotMountedError
                work(job, buffer)
                done.add(offset)
            except _NotMountedError:
                waiting.append(blocks)

        self._is_running = True
        try:
            while True:
                run_jobs((located for located in jobs() if located[0] not in done), attempt)
                if not waiting:
                    return
                self._fetch_missing(waiting)
                waiting.clear()
        finally:
            self._is_running = False

    def close(self) -> None:
        self._set.close()
        if "_file" in vars(self):
            self._file.close()

    @cached_property
    def _file(self) -> IO[bytes]:
        """The scratch file. It is sparse and has no name, so even a kill leaves nothing behind."""
        folder = self._scratch and next(p for p in (self._scratch, *self._scratch.parents) if p.exists())
        return tempfile.TemporaryFile(dir=folder)

    def _block(self, block: int) -> bytes | None:
        return self._stored(block) if block in self._held else self._set.read(block)

    def _stored(self, block: int) -> bytes:
        return os.pread(self._file.fileno(), self._layout.block, block * self._layout.block)

    def _fetch_missing(self, waiting: list[range]) -> None:
        layout, volume_set = self._layout, self._set
        wanted, gone = set(), set()
        for block in (block for blocks in waiting for block in blocks if block not in self._held):
            if content := volume_set.read(block):
                if volume_set.one_at_a_time:
                    disk.write_at(self._file.fileno(), content, block * layout.block)
                    self._held.add(block)
            elif volume_set.is_lost(block):
                gone.add(block % layout.stripes)
            else:
                wanted.add(layout.home(block))
        if wanted:
            volume_set.ask_for(wanted)
        elif gone:
            volume_set.require_repairable(gone)
            self._repair(sorted(gone))

    def _repair(self, stripes: list[int]) -> None:
        """The code is linear, so each disc's share of a lost block is worked out alone, and the shares added up."""
        import reed_solomon_leopard

        layout, volume_set, fd = self._layout, self._set, self._file.fileno()
        gone, lost, zeros = set(volume_set.bad), set(volume_set.lost), bytes(layout.block)
        spoiled: set[int] = set()  # more damage turned up there, so the next round plans them again
        begun: set[int] = set()

        def plan(stripe: int) -> list[int]:
            """The blocks that are left, of which the first `data_rows` are used."""
            return [block for block in layout.stripe(stripe) if block not in gone and layout.home(block) not in lost]

        def add_share(stripe: int, _: memoryview) -> None:
            left = plan(stripe)
            for block in left if stripe % _READ_AHEAD == 0 else ():
                if stripe == 0:
                    volume_set.read_ahead(block, 2 * _READ_AHEAD)
                else:
                    volume_set.read_ahead(block + _READ_AHEAD, _READ_AHEAD)
            found = {block: volume_set.read(block) if layout.home(block) in here else zeros for block in left}
            used = {block // layout.stripes: found[block] for block in left[: layout.data_rows]}
            if None in used.values():
                spoiled.add(stripe)
            if stripe in spoiled:
                return
            data = {row: content for row, content in used.items() if row < layout.data_rows}
            parity = {row - layout.data_rows: content for row, content in used.items() if row >= layout.data_rows}
            for row, share in reed_solomon_leopard.decode(layout.data_rows, layout.parity_rows, data, parity).items():
                if (block := row * layout.stripes + stripe) not in self._held:
                    if block in begun:
                        share = (int.from_bytes(share) ^ int.from_bytes(self._stored(block))).to_bytes(layout.block)
                    disk.write_at(fd, share, block * layout.block)
                    begun.add(block)
            progress.advance(layout.data_rows * layout.block)

        todo = {layout.home(block) for stripe in stripes for block in plan(stripe)[: layout.data_rows]}
        while todo:
            volume_set.ask_for(todo)
            if not (here := set(volume_set.present) & todo):
                return
            here |= set() if volume_set.one_at_a_time else set(volume_set.present)
            with Progress(tr("repairing"), len(stripes) * layout.data_rows * layout.block) as progress:
                run_jobs(stripes, add_share)
            todo -= here
        self._held |= {block for block in begun if block % layout.stripes not in spoiled}
