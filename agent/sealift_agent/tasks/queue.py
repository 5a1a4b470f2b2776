"""The tasks table says what was accepted and how it ended. DBOS hands unfinished tasks to workers, by id alone."""

import asyncio
import json
import logging
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID

from sealift_agent import database, values
from sealift_agent.agent import INTERRUPTED, Agent
from sealift_agent.database import UNFINISHED
from sealift_agent.errors import Abandoned, Failure, Halt
from sealift_agent.requests import STORED, Request
from sealift_agent.run import Brake, Run
from sealift_agent.schemas import Json
from sealift_agent.users import User

log = logging.getLogger(__name__)

MOST_STARTS = 5  # or a task that kills the agent would do so for ever
_COUNT = f"SELECT count(*) FROM tasks WHERE {UNFINISHED}"
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_ACCEPT = """INSERT INTO tasks (id, owner, accepted, status, retry_key, place, digest, request)
    VALUES (:id, :owner, :now, 'queued', :key, :place, :digest, :request)"""
_START = f"""UPDATE tasks SET status = 'running', starts = starts + 1, catalog = coalesce(catalog, :catalog)
    WHERE id = :id AND {UNFINISHED} RETURNING *"""


class Queue:
    def __init__(self, agent: Agent) -> None:
        self._agent, self._database, self._catalog = agent, agent.database, agent.catalog.digest
        self._waiting: set[str] = set()  # only a hint, for when to wake DBOS
        self._idle: set[str] = set()
        self._at_work: dict[str, Brake] = {}
        self._awaited: dict[str, list[Future[Json]]] = {}
        self._changes = threading.Condition()
        self._is_stopping = False
        config = agent.settings.now
        # Its commits need not reach the disk: `reconcile` puts back what a power cut loses.
        engine = database.sqlite(config.state_db_path.with_suffix(".queue.db"), config.state_db_timeout, "NORMAL")
        DBOS(
            config={
                "name": "sealift-agent",
                "system_database_url": "sqlite://",
                "system_database_engine": engine,
                "application_version": "1",
                "log_level": "ERROR",
                "serializer": DBOSPortableJSONSerializer(),
            }
        )

        @DBOS.workflow(name="task")
        def work(task_id: str) -> None:
            self._work(task_id)

        self._workflow = work
        DBOS.launch()
        self._queue = DBOS.register_queue("tasks", worker_concurrency=config.workers, on_conflict="always_update")

    def submit(self, user: User, requests: Sequence[Request], retry_key: str | None = None) -> list[str]:
        """All or none. They are on the disk when this returns."""
        given, retry_key = [request.model_dump() for request in requests], retry_key or None
        digest = values.digest(given) if retry_key else None
        with self._database.transaction() as state:
            same_key = "SELECT id, digest FROM tasks WHERE owner = :owner AND retry_key = :key ORDER BY place"
            if retry_key and (earlier := state.run(same_key, owner=user.name, key=retry_key)):
                if earlier[0].digest != digest:
                    raise Failure("idempotency_conflict", "this Idempotency-Key was used for another request")
                return [row.id for row in earlier]
            for request in requests:
                self._agent.admit(user, request)
            most = self._agent.settings.now.queue_size
            if len(requests) > most:
                raise Failure("input_too_large", f"a batch has at most {most} tasks (queue_size)")
            if state.run(_COUNT)[0][0] + len(requests) > most:
                raise Failure("queue_full", f"at most {most} tasks wait at a time (queue_size)", retryable=True)
            ids, same = [uuid.uuid4().hex for _ in requests], {"owner": user.name, "key": retry_key, "digest": digest}
            for place, (task_id, each) in enumerate(zip(ids, given, strict=True)):
                self._agent.audit.record("task:accepted", "success", task_id, user.name, given=each)
                state.run(_ACCEPT, id=task_id, now=time.time(), place=place, request=values.dump(each), **same)
        self._enqueue(ids)
        return ids

    def answer(self, task_id: str, owner: str | None = None) -> Json:
        """So far. Another user's task is as good as absent."""
        rows = self._database.run("SELECT owner, status, answer FROM tasks WHERE id = :id", id=task_id)
        if not rows or owner not in (None, rows[0].owner):
            raise Failure("not_found", "there is no such task")
        return dict(json.loads(rows[0].answer or "null") or {"task_id": task_id, "status": rows[0].status})

    def awaiting(self, task_id: str) -> Future[Json]:
        future: Future[Json] = Future()
        with self._changes:
            if "result" in (answer := self.answer(task_id)):
                future.set_result(answer)
            else:
                self._awaited.setdefault(task_id, []).append(future)
        return future

    def interrupt(self, task_id: str, by: User, reason: str) -> Future[Json]:
        """It stops even if that cannot be audited."""
        self.answer(task_id)
        if self._database.run(
            f"UPDATE tasks SET interrupted = 1 WHERE id = :id AND {UNFINISHED} RETURNING id", id=task_id
        ):
            self._agent.audit.try_to_record("task:interrupt", "success", task_id, by.name, reason=reason)
            if brake := self._at_work.get(task_id):
                brake.pull(_interruption())
            else:
                self._work(task_id)  # which ends it at once, so that it does not wait for a worker
        return self.awaiting(task_id)

    def reconcile(self) -> None:
        """Queue each unfinished task that DBOS has lost or let go, and drop its records of the rest."""
        # On a full disk DBOS cannot note that a task has returned, and would count it as running for ever.
        idle = _known("PENDING") - self._at_work.keys()
        ended, self._idle = [*_known(*_ENDED), *idle & self._idle], idle
        for start in range(0, len(ended), 500):
            DBOS.delete_workflows(ended[start : start + 500])
        unfinished = self._database.run(f"SELECT id FROM tasks WHERE {UNFINISHED} ORDER BY accepted, place")
        known = _known("ENQUEUED", "PENDING", *_ENDED)
        self._waiting = {row.id for row in unfinished} - self._at_work.keys()
        self._enqueue([row.id for row in unfinished if row.id not in known])

    def count(self) -> int:
        return int(self._database.run(_COUNT)[0][0])

    def stop(self, patience: float) -> None:
        """Start no more, and let the running tasks end if they can. The rest resume after the next start."""
        with self._changes:
            self._is_stopping = True
            if not self._changes.wait_for(lambda: not self._at_work, patience):
                for brake in self._at_work.values():
                    brake.pull(Abandoned())
                self._changes.wait_for(lambda: not self._at_work, 2)
            self.release_callers()

    def release_callers(self) -> None:
        """Of the tasks that no worker has, when none will for a while. They can ask again by the id."""
        with self._changes:
            for task_id in self._awaited.keys() - (set() if self._is_stopping else self._at_work.keys()):
                self._tell(task_id, {"task_id": task_id, "status": "queued"})

    def _enqueue(self, ids: list[str]) -> None:
        try:
            for task_id in ids:
                self._waiting.add(task_id)
                with SetWorkflowID(task_id):
                    self._queue.enqueue(self._workflow, task_id)
                DBOS.wake_queue(self._queue.name)
        except Exception as error:  # they are accepted already
            log.error("tasks wait for the queue's database: %s", getattr(error, "orig", error))

    def _work(self, task_id: str) -> None:
        with self._changes:
            self._waiting.discard(task_id)
            if self._is_stopping or task_id in self._at_work:
                return
            brake = self._at_work[task_id] = Brake()
        try:
            for task in self._database.run(_START, id=task_id, catalog=self._catalog):
                answer = self._agent.perform(
                    self._run_of(task, brake), STORED.validate_json(task.request), task.accepted
                )
                finish = "UPDATE tasks SET status = :status, answer = :answer, request = NULL WHERE id = :id"
                self._database.run(finish, id=task_id, status=answer["status"], answer=values.dump(answer))
                self._tell(task_id, answer)
                self._agent.forget(task_id)
        except Abandoned:
            log.info("task %s resumes after the next start", task_id)
        except Failure as failure:
            log.error("task %s waits for the state: %s", task_id, failure)
            self._tell(task_id, {"task_id": task_id, "status": "queued"})
        finally:
            with self._changes:
                del self._at_work[task_id]
                self._changes.notify_all()
            if self._waiting:
                self._agent.loop.start(self._wake())

    async def _wake(self) -> None:
        """DBOS frees a worker just after its task returns, and would not notice until its next poll."""
        for pause in (0.002, 0.01, 0.1):
            await asyncio.sleep(pause)
            if self._waiting and len(self._at_work) < self._agent.settings.now.workers:
                DBOS.wake_queue(self._queue.name)

    def _run_of(self, task: Any, brake: Brake) -> Run:
        """With the roles that the user has now, and already halted if it must not go on."""
        run = self._agent.new_run(task.id, self._agent.users.named(task.owner) or User(task.owner, []), brake)
        if task.starts > 1:
            run.resume()
            run.try_to_audit("task:resumed", "success", 0, None)
        if task.interrupted:
            brake.pull(_interruption())
        elif not run.user.roles:
            brake.pull(Halt(Failure("forbidden", f"the user {task.owner} was removed")))
        elif task.starts > MOST_STARTS:
            brake.pull(Halt(Failure("gave_up", f"the agent stopped {MOST_STARTS} times during this task")))
        elif task.catalog != self._catalog and any(call.writes for call in run.calls):
            brake.pull(Halt(Failure("replay_differs", "the skills changed after this task had begun to write")))
        elif task.catalog != self._catalog:
            self._agent.forget(task.id)
            self._database.run("UPDATE tasks SET catalog = :catalog WHERE id = :id", catalog=self._catalog, id=task.id)
            run.journal.clear()
        return run

    def _tell(self, task_id: str, answer: Json) -> None:
        with self._changes:
            for future in self._awaited.pop(task_id, ()):
                if future.set_running_or_notify_cancel():
                    future.set_result(answer)


def _known(*statuses: str) -> set[str]:
    found = DBOS.list_workflows(status=list(statuses), load_input=False, load_output=False)
    return {each.workflow_id for each in found}


def _interruption() -> Halt:
    return Halt(
        Failure(INTERRUPTED, "an administrator stopped the task; a call that was under way may have had its effect")
    )
