"""One event loop for all waiting on tools and models, so that any wait can be timed out or interrupted."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="waiting", daemon=True).start()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def cancel_all(self) -> None:
        """Returns once each piece of work has cleaned up, which ends the processes that it started."""

        async def cancel() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            if others:
                await asyncio.wait(others, timeout=3)

        self.start(cancel()).result()


def repeat(name: str, work: Callable[[], object], pause: float) -> None:
    """In a thread of its own, for as long as the process lives. A failure that lasts is logged once."""

    def for_ever() -> None:
        complaint = None
        while True:
            time.sleep(pause)
            try:
                work()
                complaint = None
            except Exception as error:
                if complaint != (complaint := str(getattr(error, "orig", error))):
                    log.error("%s: %s", name, complaint)

    threading.Thread(target=for_ever, name=name, daemon=True).start()
