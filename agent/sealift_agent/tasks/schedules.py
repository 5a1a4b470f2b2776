"""Submit the config's skills when they are due. The idempotency key makes that once, whatever the number of hosts."""

import logging
from datetime import datetime, timedelta

from sealift_agent import values
from sealift_agent.config import Schedule
from sealift_agent.errors import Failure
from sealift_agent.requests import Execution
from sealift_agent.tasks.queue import Queue
from sealift_agent.users import Users

log = logging.getLogger(__name__)

_AT_MOST_LATE = timedelta(hours=1)  # night work must not start at noon because the agent did


def turn(schedule: Schedule, now: datetime) -> str | None:
    """The name of the run that is due."""
    if schedule.every_minutes:
        return str(int(now.timestamp() // (schedule.every_minutes * 60)))
    hour, minute = map(int, str(schedule.at).split(":"))
    due = now.replace(hour=hour, minute=minute, second=0, microsecond=0)
    due -= timedelta(days=due > now)
    return f"{due:%F}" if now - due <= _AT_MOST_LATE else None


class Schedules:
    def __init__(self, schedules: tuple[Schedule, ...], users: Users, queue: Queue) -> None:
        self._schedules, self._users, self._queue = schedules, users, queue
        self._submitted: set[str] = set()
        self._complaints: dict[int, str] = {}

    def submit_those_due(self) -> None:
        turns = [(schedule, turn(schedule, datetime.now())) for schedule in self._schedules]
        due = {f"schedule:{values.digest(each.model_dump())[:16]}:{name}": each for each, name in turns if name}
        self._submitted &= due.keys()
        for key in due.keys() - self._submitted:
            schedule = due[key]
            try:
                if (user := self._users.named(schedule.user)) is None:
                    raise Failure("forbidden", f"there is no user {schedule.user}")
                if self._queue.has_unfinished(user.name, key.rpartition(":")[0]):
                    continue
                self._queue.submit(user, [Execution(skill_name=schedule.skill, params=schedule.params)], key)
                self._submitted.add(key)
            except Failure as failure:  # it is tried again for as long as it is due
                if self._complaints.get(id(schedule)) != key:
                    log.error("the schedule of %s waits: %s", schedule.skill, failure)
                self._complaints[id(schedule)] = key
