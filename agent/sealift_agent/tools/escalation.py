"""Tell a person when a tool fails three times in a row in the same way. The notice holds no caller's data."""

import logging
import secrets
import smtplib
import socket
import threading
from datetime import UTC, datetime
from email.message import EmailMessage
from typing import Any

import httpx

from sealift_agent import disk, values, web
from sealift_agent.config import Config

log = logging.getLogger(__name__)

_IN_A_ROW = 3
_PATIENCE = 10


class Escalations:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._streaks: dict[str, tuple[str | None, int]] = {}
        self._lock = threading.Lock()

    def count(self, tool: str, error_code: str | None, trace: str) -> None:
        with self._lock:
            earlier, count = self._streaks.get(tool, (None, 0))
            self._streaks[tool] = error_code, (count := count + 1 if earlier == error_code else 1)
        if error_code and count == _IN_A_ROW:
            now = datetime.now(UTC)
            notice = {
                "time": now.isoformat(),
                "tool": tool,
                "error_code": error_code,
                "count": count,
                "trace_id": trace,
            }
            name = f"{now:%Y%m%dT%H%M%S}-{tool}-{secrets.token_hex(2)}.json"
            log.error("%s failed %d times in a row with %s", tool, count, error_code)
            threading.Thread(target=self._tell, args=(name, notice)).start()

    def _tell(self, name: str, notice: dict[str, Any]) -> None:
        for way in (self._write, self._post, self._mail):
            try:
                way(name, notice)
            except (OSError, httpx.HTTPError) as error:
                log.error("cannot %s the escalation %s: %s", way.__name__.lstrip("_"), name, type(error).__name__)

    def _write(self, name: str, notice: dict[str, Any]) -> None:
        (folder := self._config.state_dir / "escalations").mkdir(exist_ok=True)
        disk.create(folder / name, values.dump(notice).encode())

    def _post(self, _: str, notice: dict[str, Any]) -> None:
        if url := self._config.escalation_webhook:
            httpx.post(
                url, json=notice, timeout=_PATIENCE, trust_env=False, verify=web.trust(url, None)
            ).raise_for_status()

    def _mail(self, _: str, notice: dict[str, Any]) -> None:
        if relay := self._config.escalation_smtp:
            mail = EmailMessage()
            mail["From"], mail["To"] = f"sealift@{socket.gethostname()}", ", ".join(self._config.escalation_mail_to)
            mail["Subject"] = f"{notice['tool']} keeps failing: {notice['error_code']}"
            mail.set_content("\n".join(f"{key}: {value}" for key, value in notice.items()))
            with smtplib.SMTP(relay, local_hostname=socket.gethostname(), timeout=_PATIENCE) as connection:
                connection.send_message(mail)
