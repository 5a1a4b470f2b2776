"""Start, stop and reload the application from outside, however it is run."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import Any, NamedTuple

from sealift_runtime import disk, messages, privileges
from sealift_runtime.errors import SealiftError
from sealift_runtime.integrity import authenticate, read_table
from sealift_runtime.messages import tr
from sealift_runtime.preflight.verdict import WAIVABLE
from sealift_runtime.root import Root
from sealift_runtime.service import polling, processes, run_lock, status, systemd, unit
from sealift_runtime.service.logs import LOG
from sealift_runtime.service.processes import Leader

_RELOAD_REFUSED = "reload-refused"  # an application writes its reason into this file
_RELOAD_WATCH = 1.2  # seconds
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "USER", "LOGNAME", "PYTHONPATH")


class Service(NamedTuple):
    """How the application runs: all that is needed to start it the same way again."""

    mode: str  # one of `processes.MODES`
    uid: int
    gid: int
    despite: list[str]


def running(root: Root) -> Service | None:
    if systemd.is_active(root):  # also between two of its attempts
        return Service("systemd", 0, 0, [])
    if (leader := run_lock.leader(root)) is None:
        return None
    if leader.pid <= 0:  # in another container, so it cannot be restarted from here
        return Service("foreground", 0, 0, [])
    with suppress(FileNotFoundError):
        owner = os.stat(f"/proc/{leader.pid}")
        waived = [subject for subject in WAIVABLE if subject in str(status.read(root).get("despite"))]
        return Service(leader.mode, owner.st_uid, owner.st_gid, waived)
    return None


def is_supervised(root: Root, leader: Leader) -> bool:
    """In the foreground, only an application with several processes or set-up steps has a supervisor."""
    return leader.mode != "foreground" or status.read(root).get("since") is not None


def is_healthy(root: Root) -> bool:
    leader, found = run_lock.leader(root), status.read(root)
    return leader is not None and (found.get("pid"), found.get("state")) == (leader.pid, status.HEALTHY)


def stop(root: Root) -> None:
    """Stop every process of the application."""
    if systemd.is_active(root):
        systemd.systemctl(root, "stop")
    leader = run_lock.leader(root)
    if leader and leader.pid <= 0:
        raise SealiftError(tr("the application runs in another container"), remedy=tr("Stop it from that container."))
    if leader and not processes.may_signal(leader.pid):
        remedy = tr("Run the command as that user, or with sudo.")
        raise SealiftError(tr("the application (process {pid}) runs as another user", pid=leader.pid), remedy=remedy)
    if leader and is_supervised(root, leader):  # the supervisor stops the rest, and logs their last output
        processes.send(leader.pid, signal.SIGTERM, signal.SIGCONT)
        if not polling.wait(lambda: not processes.is_alive(leader.pid), _stop_timeout(root)):
            processes.send(leader.pid, signal.SIGKILL)
    processes.stop_all(root, leader and leader.pid)


def start(root: Root, service: Service) -> None:
    """Returns once the application is healthy. Otherwise stops it, and raises with the end of its log."""
    log = root.logs / LOG
    log_start = log.lstat().st_size if os.path.lexists(log) else 0
    earlier, supervisor = status.read(root), None
    if service.mode == "systemd":
        with suppress(SealiftError):
            systemd.systemctl(root, "reset-failed")
        systemd.systemctl(root, "start", "--no-block")
    else:
        supervisor = _spawn_supervisor(root, service)

    def outcome() -> dict[str, Any]:
        found = status.read(root)
        is_new = found.get("pid") == supervisor.pid if supervisor else found != earlier
        return found if is_new and found.get("state") != status.STARTING else {}

    def is_over() -> bool:
        has_exited = supervisor.poll() is not None if supervisor else not systemd.is_active(root, or_retrying=False)
        return has_exited or bool(outcome())

    is_in_time = polling.wait(is_over, 10) or polling.wait(is_over, _start_timeout(root))
    if (found := outcome()).get("state") in (status.HEALTHY, status.EXITED):
        return
    error = _start_error(found, supervisor) if is_in_time else SealiftError(tr("the application did not start in time"))
    if not supervisor or supervisor.poll() is None:  # one that has exited may have lost a race with another start
        stop(root)
    lines = disk.read_untrusted(log, 4096, tail_after=log_start).decode(errors="replace").splitlines()
    error.problems += [f"| {line}" for line in lines[-20:]]
    error.remedy = error.remedy or tr("The application's output is in {log}.", log=log)
    raise error


def reload(root: Root) -> None:
    """Send SIGHUP, and raise if the application then refuses its settings, exits or fails its health check."""
    refusal = root.run / _RELOAD_REFUSED
    refusal.unlink(missing_ok=True)
    if (leader := run_lock.leader(root)) is None or leader.pid <= 0:
        return
    before = status.read(root)
    os.kill(leader.pid, signal.SIGHUP)
    if polling.wait(lambda: os.path.lexists(refusal), _RELOAD_WATCH):
        reason = disk.read_untrusted(refusal, 2000).decode(errors="replace")
        raise SealiftError(tr("the application refused the new values"), reason.splitlines())
    after, is_supervised = status.read(root), leader.mode != "foreground"
    if is_supervised and after != before and after.get("reason"):
        raise SealiftError(status.reason(after))
    if run_lock.leader(root) != leader or (is_supervised and after.get("launches") != before.get("launches")):
        raise SealiftError(tr("the application exited"))


def _stop_timeout(root: Root) -> int:
    with suppress(SealiftError):
        return unit.stop_timeout(authenticate(root.active(), root.trust()).release)
    return processes.LONGEST_STOP


def _start_timeout(root: Root) -> int:
    installed = authenticate(root.active(), root.trust())
    return unit.start_timeout(
        installed.release, sum(read_table(installed.folder, installed.release.table_sha256).sizes)
    )


def _start_error(found: dict[str, Any], supervisor: subprocess.Popen[bytes] | None) -> SealiftError:
    """The supervisor's own error, as a start in the foreground would show it."""
    error = SealiftError(status.reason(found) or tr("the supervisor exited before it started the application"))
    with suppress(TypeError, ValueError):
        exit_code, problems, remedy = found.get("error", [])
        error.exit_code = min(max(int(exit_code), 1), 4)
        error.remedy, *error.problems = map(messages.from_json, found.get("error_messages") or [remedy, *problems])
    if not found and supervisor and supervisor.stderr:
        error.problems += supervisor.stderr.read().decode(errors="replace").splitlines()[-10:]
    return error


def _spawn_supervisor(root: Root, service: Service) -> subprocess.Popen[bytes]:
    """Under the user that ran the application before, whoever is asking."""
    command = unit.supervisor_command(systemd.own_command(root), root, "detached", service.despite)
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    if as_user := privileges.spawn_as(service.uid, service.gid):
        env |= dict.fromkeys(("USER", "LOGNAME"), privileges.account(service.uid, service.gid)[0])
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd="/",
        env=env,
        start_new_session=True,
        **as_user,
    )
