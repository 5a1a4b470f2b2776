"""Tell a person of a tool that keeps failing, an unknown outcome or an expired request. A notice holds no data."""

import json
import logging
import secrets
import smtplib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from email.message import EmailMessage
from typing import Any

import httpx

from sealift_agent import disk, values, web
from sealift_agent.config import Config
from sealift_agent.database import Database
from sealift_agent.errors import Failure

log = logging.getLogger(__name__)

_IN_A_ROW = 3
_PATIENCE = 10


class Escalations:
    def __init__(self, config: Config, database: Database) -> None:
        self._config, self._database = config, database
        self._courier = ThreadPoolExecutor(4, "escalations")
        self._streaks: dict[str, tuple[str | None, int]] = {}
        self._lock = threading.Lock()

    def count(self, tool: str, error_code: str | None, trace: str) -> None:
        with self._lock:
            earlier, count = self._streaks.get(tool, (None, 0))
            self._streaks[tool] = error_code, (count := count + 1 if earlier == error_code else 1)
        if error_code and count == _IN_A_ROW:
            log.error("%s failed %d times in a row with %s", tool, count, error_code)
            self.send(tool, error_code, trace, count=count)

    def send(self, tool: str, error_code: str, trace: str, **more: Any) -> None:
        now = datetime.now(UTC)
        notice = {"time": now.isoformat(), "tool": tool, "error_code": error_code, "count": 1, "trace_id": trace} | more
        self._courier.submit(self._tell, f"{now:%Y%m%dT%H%M%S}-{tool}-{secrets.token_hex(4)}.json", notice)

    def latest(self) -> list[dict[str, Any]]:
        rows = self._database.run("SELECT notice FROM escalations ORDER BY created DESC LIMIT 50")
        return [json.loads(row.notice) for row in rows]

    def _tell(self, name: str, notice: dict[str, Any]) -> None:
        for way in (self._write, self._store, self._post, self._mail):
            try:
                way(name, notice)
            except (OSError, httpx.HTTPError, Failure) as error:
                log.error("cannot %s the escalation %s: %s", way.__name__.lstrip("_"), name, type(error).__name__)

    def _write(self, name: str, notice: dict[str, Any]) -> None:
        (folder := self._config.state_dir / "escalations").mkdir(exist_ok=True)
        disk.create(folder / name, values.dump(notice).encode())

    def _store(self, name: str, notice: dict[str, Any]) -> None:
        self._database.run("INSERT INTO escalations VALUES (:name, epoch(), :it)", name=name, it=values.dump(notice))

    def _post(self, _: str, notice: dict[str, Any]) -> None:
        if url := self._config.escalation_webhook:
            httpx.post(
                url, json=notice, timeout=_PATIENCE, trust_env=False, verify=web.trust(url, None)
            ).raise_for_status()

    def _mail(self, _: str, notice: dict[str, Any]) -> None:
        if relay := self._config.escalation_smtp:
            mail = EmailMessage()
            mail["From"], mail["To"] = f"sealift@{socket.gethostname()}", ", ".join(self._config.escalation_mail_to)
            mail["Subject"] = f"{notice['tool']}{' keeps failing' * (notice['count'] > 1)}: {notice['error_code']}"
            mail.set_content("\n".join(f"{key}: {value}" for key, value in notice.items()))
            with smtplib.SMTP(relay, local_hostname=socket.gethostname(), timeout=_PATIENCE) as connection:
                connection.send_message(mail)
