"""Those who hold a connection to this instance until their task has an answer."""

import json
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future

from sealift_agent.database import Database
from sealift_agent.loop import repeat
from sealift_agent.schemas import Json

_LOOK_EVERY = 0.05  # seconds


class Callers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._awaited: dict[str, list[Future[Json]]] = {}
        self._lock = threading.RLock()
        if database.is_shared:
            repeat("callers", self._tell_of_other_hosts, _LOOK_EVERY)

    def awaiting(self, task_id: str, answer_so_far: Callable[[], Json]) -> Future[Json]:
        future: Future[Json] = Future()
        with self._lock:
            if "result" in (answer := answer_so_far()):
                future.set_result(answer)
            else:
                self._awaited.setdefault(task_id, []).append(future)
        return future

    def tell(self, task_id: str, answer: Json | None = None) -> None:
        """With no answer, they are told to ask again by the id."""
        with self._lock:
            for future in self._awaited.pop(task_id, ()):
                if future.set_running_or_notify_cancel():
                    future.set_result(answer or {"task_id": task_id, "status": "queued"})

    def release(self, but: Collection[str] = ()) -> None:
        with self._lock:
            for task_id in self._awaited.keys() - but:
                self.tell(task_id)

    def _tell_of_other_hosts(self) -> None:
        answered = "SELECT id, answer FROM tasks WHERE id = ANY(:ids) AND answer IS NOT NULL"
        for task in self._database.run(answered, ids=ids) if (ids := list(self._awaited)) else ():
            self.tell(task.id, json.loads(task.answer))
