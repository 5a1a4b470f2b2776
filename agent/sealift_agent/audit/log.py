"""Append to the audit log. A line is on the disk when `record` returns, and holds no caller's or tool's data."""

import fcntl
import hmac
import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from sealift_agent import disk, metrics, release, values
from sealift_agent.audit import chain
from sealift_agent.audit.chain import Head
from sealift_agent.config import Config
from sealift_agent.errors import Failure

log = logging.getLogger(__name__)


def head_path(config: Config) -> Path:
    """Apart from the log, so that removing the log's folder shows too."""
    return config.state_dir / "audit.head"


def verify(config: Config, earlier_heads: Sequence[Path] = ()) -> tuple[Head, list[str]]:
    """The last line, and every problem."""
    paths = [*filter(Path.exists, [head_path(config)]), *earlier_heads]
    heads = {path: Head.decode(path.read_bytes()) for path in paths}
    last, problems = chain.verify(config.audit_log_path, list(filter(None, heads.values())))
    problems += [f"{path}: this is not a head" for path, head in heads.items() if head is None]
    if not heads and (last.seq or problems):
        problems.append(f"{head_path(config)} is missing, so the end may have been cut")
    return last, problems


class AuditLog:
    def __init__(self, config: Config) -> None:
        self._folder, self._head_path = config.audit_log_path, head_path(config)
        self._release = release.describe(config.folder).get("id")
        self._lock = threading.Lock()
        for folder in (config.state_dir, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (key := config.state_dir / "audit.key").exists():
            disk.create(key, secrets.token_bytes(32))
        self._key = key.read_bytes()

    def keyed_hash(self, value: Any) -> str:
        """A plain hash of an account number could be undone by trying them all."""
        return hmac.new(self._key, values.canonical(value), "sha256").hexdigest()

    def record(
        self,
        step: str,
        status: str,
        trace: str | None = None,
        user: str | None = None,
        *,
        started: float | None = None,
        given: Any = None,
        gave: Any = None,
        **more: Any,
    ) -> None:
        facts = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "trace_id": trace,
            "step_name": step,
            "status": status,
            "duration_ms": round((time.monotonic() - started) * 1000, 2) if started else 0,
            "input_hash": self.keyed_hash(given),
            "output_size_bytes": 0 if gave is None else len(values.dump(gave).encode()),
            "user": user,
            "release_id": self._release,
        } | {key: value for key, value in more.items() if value is not None}
        try:
            with self._locked() as head_fd:
                head = Head.decode(os.pread(head_fd, chain.HEAD_BYTES, 0)) or self._first_head(head_fd, facts)
                self._append(head_fd, self._caught_up(head), facts)
        except OSError as error:
            metrics.AUDIT_FAILURES.inc()
            log.error("cannot write %s (%s) of %s to the audit log: %s", step, status, trace, error)
            message = f"the audit log cannot be written: {error.strerror}"
            raise Failure("audit_unavailable", message, retryable=True) from error

    def try_to_record(
        self, step: str, status: str, trace: str | None = None, user: str | None = None, **facts: Any
    ) -> None:
        """For what has happened whether or not it can be recorded."""
        with suppress(Failure):
            self.record(step, status, trace, user, **facts)

    def prune(self, days: int) -> None:
        """The newest `days` files stay whatever their date, so that a clock set ahead loses nothing."""
        oldest = f"audit-{datetime.now(UTC) - timedelta(days):%F}.jsonl"
        old = [path for path in chain.files(self._folder)[:-days] if path.name < oldest]
        if old and (last := _last_line(old[-1], Head())).seq:
            self.record(chain.PRUNED, "success", through=last.seq, through_hash=last.hash)
            for path in old:
                path.unlink()

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Against the other threads, and against commands run beside the server."""
        with self._lock, disk.opened(self._head_path, os.O_RDWR | os.O_CREAT) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX)
            try:
                yield fd
            finally:
                fcntl.flock(fd, fcntl.LOCK_UN)  # a command tool being forked may hold a copy of the descriptor

    def _first_head(self, head_fd: int, facts: dict[str, Any]) -> Head:
        if not (earlier := chain.files(self._folder)):
            os.pwrite(head_fd, Head().encode(), 0)
            os.fsync(head_fd)
            disk.flush_folder(self._head_path.parent)
            return Head()
        lost = {"time": facts["time"], "step_name": chain.HEAD_LOST, "status": "error"}
        return self._append(head_fd, _last_line(earlier[-1], Head()), lost)

    def _caught_up(self, head: Head) -> Head:
        """A crash can leave lines after the head. A head after the lines is kept, so that the cut stays visible."""
        path = self._folder / head.file
        if head.file == _todays() and path.exists() and path.stat().st_size == head.size:
            return head
        for later in chain.files(self._folder):
            head = _last_line(later, head) if later.name >= head.file else head
        return head

    def _append(self, head_fd: int, head: Head, facts: dict[str, Any]) -> Head:
        name = max(_todays(), head.file)  # a clock set back must not reorder the files
        line, digest = chain.seal(facts, head)
        with disk.opened(self._folder / name, os.O_RDWR | os.O_APPEND | os.O_CREAT) as fd:
            if (size := os.fstat(fd).st_size) and os.pread(fd, 1, size - 1) != b"\n":
                line = b"\n" + line
            try:
                disk.write_all(fd, line)
                os.fdatasync(fd)
            except OSError:
                os.ftruncate(fd, size)
                raise
        if not size:
            disk.flush_folder(self._folder)
        head = Head(head.seq + 1, digest, name, size + len(line))
        os.pwrite(head_fd, head.encode(), 0)
        return head


def _todays() -> str:
    return f"audit-{datetime.now(UTC):%F}.jsonl"


def _last_line(path: Path, head: Head) -> Head:
    """Follow a file from the head on. Half a line after it was never relied on, and is removed."""
    with path.open("rb") as file:
        end = file.seek(head.size if path.name == head.file else 0)
        for line in file:
            if not line.endswith(b"\n"):
                os.truncate(path, end)
                break
            end += len(line)
            if (facts := chain.unseal(line)) and facts["seq"] > head.seq:
                head = Head(facts["seq"], facts["hash"], path.name, end)
    return head
