"""DBOS hands each start of a task to a free worker on some instance. It knows tasks by their id alone."""

import logging
from collections.abc import Callable, Collection, Iterable

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID

from sealift_agent import database, disk
from sealift_agent.config import Config

log = logging.getLogger(__name__)

Start = tuple[str, int]  # a task's id, and how often it has been started

_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Dispatch:
    def __init__(self, config: Config, work: Callable[[str], None]) -> None:
        self._idle: set[str] = set()
        # Its commits need not reach the disk: `reconcile` puts back what a power cut loses.
        if config.database_url:
            engine = database.postgres(config, "off", pool_size=5, max_overflow=0)
        else:
            engine = database.sqlite(config.state_db_path.with_suffix(".queue.db"), config.state_db_timeout, "NORMAL")
        DBOS(
            config={
                "name": "sealift-agent",
                "system_database_url": f"{engine.dialect.name}://"
                + "shared@database/queue" * bool(config.database_url),
                "system_database_engine": engine,
                "dbos_system_schema": "sealift_queue",
                "use_listen_notify": False,
                "application_version": "1",
                "executor_id": disk.THIS_PROCESS,
                "log_level": "CRITICAL",
                "serializer": DBOSPortableJSONSerializer(),
            }
        )

        @DBOS.workflow(name="task")
        def workflow(task_id: str) -> None:
            work(task_id)

        self._workflow = workflow
        DBOS.launch()
        self._queue = DBOS.register_queue(
            "tasks",
            worker_concurrency=config.workers,
            polling_interval_sec=0.25 if config.database_url else 1,  # only another host's work is found by polling
            on_conflict="always_update",
        )

    def enqueue(self, starts: Iterable[Start]) -> None:
        try:
            for start in starts:
                with SetWorkflowID(_name(start)):
                    self._queue.enqueue(self._workflow, start[0])
                self.wake()
        except Exception as error:  # they are accepted already
            log.error("tasks wait for the queue's database: %s", getattr(error, "orig", error))

    def wake(self) -> None:
        DBOS.wake_queue(self._queue.name)

    def reconcile(
        self, queued: Callable[[], list[Start]], alive: Callable[[], Collection[str]], at_work: Collection[str]
    ) -> None:
        """Queue each task that DBOS has lost, let go or given to a dead process, and drop its records of the rest."""
        given, processes = _known("PENDING"), alive()
        # On a full disk DBOS cannot note that a task has returned, and would count it as running for ever.
        idle = {name for name in given if given[name] == disk.THIS_PROCESS and name.partition(".")[0] not in at_work}
        over = [*_known(*_ENDED), *idle & self._idle, *(name for name in given if given[name] not in processes)]
        self._idle = idle
        for first in range(0, len(over), 500):
            DBOS.delete_workflows(over[first : first + 500])
        starts, known = queued(), _known("ENQUEUED", "PENDING", *_ENDED)
        self.enqueue(start for start in starts if _name(start) not in known)

    def stop(self) -> None:
        DBOS.destroy()


def _name(start: Start) -> str:
    return "{}.{}".format(*start)


def _known(*statuses: str) -> dict[str, str | None]:
    found = DBOS.list_workflows(status=list(statuses), load_input=False, load_output=False)
    return {each.workflow_id: each.executor_id for each in found}
