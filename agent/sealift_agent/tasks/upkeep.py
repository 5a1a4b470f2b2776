"""The working loop. Each heartbeat proves that the queue, the state and the event loop all still answer."""

import logging
import os
import shutil
import socket
import threading
import time
from pathlib import Path

from sealift_agent import disk
from sealift_agent.agent import Agent
from sealift_agent.database import UNFINISHED
from sealift_agent.tasks.queue import Queue

log = logging.getLogger(__name__)

_DAY = 86400
_CLEAN_EVERY = 3600


class Upkeep(threading.Thread):
    def __init__(self, agent: Agent, queue: Queue) -> None:
        super().__init__(name="upkeep", daemon=True)
        self._agent, self._queue = agent, queue
        self._last_beat = time.monotonic()

    @property
    def is_beating(self) -> bool:
        return time.monotonic() - self._last_beat < 3 * self._agent.settings.now.heartbeat_interval + 30

    def run(self) -> None:
        agent, cleaned = self._agent, -float("inf")
        probing = agent.loop.start(agent.gateway.toolbox.probe())
        while True:
            try:
                self._queue.reconcile()
                agent.loop.start(agent.model.servers.probe()).result()
                if is_ready := agent.model.engine is None or agent.model.is_loaded:
                    self._beat()
                self._last_beat = time.monotonic()
                if time.monotonic() - cleaned > _CLEAN_EVERY:
                    cleaned = time.monotonic()
                    self._clean()
            except Exception as error:
                is_ready = True
                log.error("upkeep failed: %s", getattr(error, "orig", error))
                self._queue.release_callers()
            time.sleep(agent.settings.now.heartbeat_interval if is_ready else 0.2)
            if is_ready and probing.done():
                probing = agent.loop.start(agent.gateway.toolbox.probe())

    def _beat(self) -> None:
        Path(os.environ.get("SEALIFT_RUN_DIR") or self._agent.settings.now.state_dir, "heartbeat").touch()
        if address := os.environ.get("NOTIFY_SOCKET"):  # only in a unit of the site's own; the runtime feeds its own
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(b"READY=1\nWATCHDOG=1", "\0" + address[1:] if address[0] == "@" else address)

    def _clean(self) -> None:
        agent, config = self._agent, self._agent.settings.now
        oldest = time.time() - config.snapshot_retention_days * _DAY
        agent.snapshots.prune(config.snapshot_retention_days)
        agent.database.run("DELETE FROM tasks WHERE accepted < :oldest AND answer IS NOT NULL", oldest=oldest)
        idle = "SELECT owner, session FROM turns GROUP BY owner, session HAVING max(ended) < :oldest"
        agent.database.run(f"DELETE FROM turns WHERE (owner, session) IN ({idle})", oldest=oldest)
        left = f"""SELECT DISTINCT task_id FROM journal WHERE started < :yesterday
            AND task_id NOT IN (SELECT id FROM tasks WHERE {UNFINISHED})"""
        for row in agent.database.run(left, yesterday=time.time() - _DAY):
            agent.forget(row.task_id)
        for path in config.scratch.glob("*"):
            if disk.changed_before(path, time.time() - _DAY) and not path.name.startswith(disk.THIS_PROCESS):
                shutil.rmtree(path, ignore_errors=True)
        if agent.gateway.cache:
            agent.gateway.cache.prune()
        agent.audit.prune(config.audit_retention_days)
