"""Answers of read-only tools, kept for their `cache_ttl`. A cache that fails is only a miss."""

import json
import logging
import time
from typing import Any, NamedTuple

import lmdb
import msgpack

from sealift_agent import values
from sealift_agent.config import Config

log = logging.getLogger(__name__)


class Hit(NamedTuple):
    data: Any
    hits: int


class Cache:
    def __init__(self, config: Config) -> None:
        config.tool_cache_path.mkdir(mode=0o700, parents=True, exist_ok=True)
        size = config.tool_cache_size_mb << 20
        self._store = lmdb.open(str(config.tool_cache_path), size, mode=0o600, metasync=False, max_dbs=2)
        # Apart, so that counting a hit does not copy the answer.
        self._answers, self._uses = self._store.open_db(b"answers"), self._store.open_db(b"uses")

    def get(self, key: bytes) -> Hit | None:
        try:
            with self._store.begin(write=True) as cache:
                if (use := cache.get(key, db=self._uses)) is None:
                    return None
                used, expires, hits = msgpack.unpackb(use)
                if not used <= time.time() < expires:  # or the clock was set back
                    return None
                cache.put(key, msgpack.packb([time.time(), expires, hits + 1]), db=self._uses)
                return Hit(json.loads(bytes(cache.get(key, b"", db=self._answers))), hits + 1)
        except lmdb.Error as error:
            log.warning("cannot read the tool cache: %s", error)
            return None

    def put(self, key: bytes, data: Any, seconds: float) -> None:
        if len(content := values.dump(data).encode()) > self._store.info()["map_size"] / 16:
            return
        try:
            with self._store.begin(write=True) as cache:
                cache.put(key, content, db=self._answers)
                cache.put(key, msgpack.packb([time.time(), time.time() + seconds, 0]), db=self._uses)
            if self._used() > 0.5:  # LMDB needs the rest to write in, even to delete
                self.prune(keep=0.5)
        except lmdb.Error as error:
            log.warning("an answer was not cached: %s", error)

    def prune(self, keep: float = 1) -> None:
        """Drop what has expired, and all but this share of the rest, the longest unused first."""
        with self._store.begin(write=True) as cache:
            uses = {bytes(key): msgpack.unpackb(use) for key, use in cache.cursor(self._uses)}
            live = sorted((key for key in uses if uses[key][1] > time.time()), key=uses.__getitem__, reverse=True)
            for key in uses.keys() - live[: int(len(live) * keep)]:
                cache.delete(key, db=self._answers)
                cache.delete(key, db=self._uses)

    def _used(self) -> float:
        with self._store.begin() as cache:
            figures = [cache.stat(self._answers), cache.stat(self._uses)]
        size = sum(
            each["psize"] * (each["branch_pages"] + each["leaf_pages"] + each["overflow_pages"]) for each in figures
        )
        return float(size / self._store.info()["map_size"])
