"""The supervisor runs the application's processes in order, watches their health, and restarts them after a crash."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import closing, suppress

from sealift_runtime import linux, messages
from sealift_runtime.console import MAX_PROBLEMS_SHOWN
from sealift_runtime.errors import SealiftError
from sealift_runtime.format.operation import MAIN
from sealift_runtime.integrity import InstalledRelease, authenticate
from sealift_runtime.messages import join_clauses, labelled, tr
from sealift_runtime.root import Root
from sealift_runtime.service import launch, logs, pause, polling, processes, status, trial
from sealift_runtime.service.child import Backoff, Child, reap
from sealift_runtime.service.environment import Environment
from sealift_runtime.service.sockets import notify_systemd

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}


class Supervisor:
    """Detached, it restarts an application that has been healthy before. In the other modes it exits."""

    def __init__(self, root: Root, despite: Collection[str], mode: str) -> None:
        self._root, self._despite, self._mode = root, despite, mode
        self._status: dict[str, object] = {"pid": os.getpid(), "since": time.time(), "despite": list(despite)}
        self._launches, self._has_been_healthy = 0, False

    def run(self, installed: InstalledRelease | None = None) -> None:
        """The caller holds the run lock. Without `installed`, each launch takes the release that is active then."""
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)  # orphans become our children
        status.write(self._root, self._status | {"state": status.STARTING})
        backoff = Backoff()
        with suppress(KeyboardInterrupt):
            while True:
                began = time.monotonic()
                try:
                    return self._launch(installed)
                except (SealiftError, OSError) as cause:
                    error = cause if isinstance(cause, SealiftError) else SealiftError.from_os_error(cause)
                    problems = error.problems[:MAX_PROBLEMS_SHOWN]
                    self._status["error"] = [error.exit_code, problems, error.remedy]  # for earlier runtimes
                    self._status["error_messages"] = [messages.to_json(each) for each in (error.remedy, *problems)]
                    self._publish(status.FAILED, error.message)
                    if not (self._mode == "detached" and self._has_been_healthy):
                        raise
                    delay = backoff.after(time.monotonic() - began)
                    logs.append(self._root, logs.note(f"{error.message}; restarting it in {delay:g} s"))
                    time.sleep(delay)

    def _launch(self, installed: InstalledRelease | None) -> None:
        self._launches += 1
        self._status.pop("error", None)
        self._status.pop("error_messages", None)
        self._publish(status.STARTING)
        self._root.create_application_folders()
        installed = installed or authenticate(self._root.active(), self._root.trust())
        environment = launch.prepare(self._root, installed, self._despite)
        signal.signal(signal.SIGHUP, lambda *_: None)  # an ignored signal cannot be waited for, and stays ignored
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            with closing(logs.Output(environment, to_log=self._mode != "foreground")) as output:
                children = [Child(process, environment, output) for process in installed.release.processes]
                try:
                    self._watch(children, environment)
                except SealiftError as error:
                    if self._has_been_healthy:  # stopping the other processes may take a while
                        self._publish(status.UNHEALTHY, error.message)
                    raise
                finally:
                    self._stop(children)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        self._publish(status.EXITED)

    def _watch(self, children: list[Child], environment: Environment) -> None:
        """Returns when the application has ended with status 0. A stop request raises KeyboardInterrupt."""
        is_up, began, watch_closely_until = False, time.monotonic(), 0.0
        interval = min(5, *(child.process.health.stale / 4 for child in children))
        while True:
            self._wait_while_paused(children)
            reap(children)
            for child in children:
                child.update()
                if not child.is_ready:
                    break
            if all(child.is_finished for child in children) or _main_has_finished(children):
                return self._require_ran(is_up)
            problems = [_problem(child) for child in children if child.problem]
            if not problems:
                if not is_up:
                    trial.commit(environment)
                notify_systemd("WATCHDOG=1" if is_up else "READY=1\nWATCHDOG=1")
                is_up = self._has_been_healthy = True
                self._publish(status.HEALTHY)
            elif is_up:
                self._publish(status.UNHEALTHY, join_clauses(problems))
            self._rotate_logs()
            is_steady = is_up and all(child.popen or child.is_finished for child in children) and not problems
            now = time.monotonic()
            delay = interval if is_steady and now > watch_closely_until else polling.interval(now - began)
            received = signal.sigtimedwait(_SIGNALS, delay)
            if received and received.si_signo == signal.SIGHUP:
                for child in children:
                    child.reload()
                watch_closely_until = time.monotonic() + 10
            elif received and received.si_signo != signal.SIGCHLD:
                raise KeyboardInterrupt

    def _require_ran(self, was_up: bool) -> None:
        if not was_up and self._mode != "foreground":
            raise SealiftError(
                tr("the application exited with status 0 before it was healthy"),
                remedy=tr(
                    "A service's start command must keep running, and not put its program in the background. "
                    "To run a job that ends by itself, use `sealift-runtime start` without --detach."
                ),
            )

    def _stop(self, children: list[Child]) -> None:
        """The last to start is the first to stop, so that each still has the processes that it depends on."""
        for child in reversed(children[1:]):
            child.stop()
        processes.stop_all(self._root, os.getpid())
        reap(children)

    def _wait_while_paused(self, children: list[Child]) -> None:
        while pause.is_paused(self._root, os.getpid()):  # for a backup
            notify_systemd("WATCHDOG=1")
            time.sleep(0.1)
            for child in children:
                child.excuse_pause()

    def _publish(self, state: str, reason: str | None = None) -> None:
        current = self._status | {"state": state, "reason": reason, "launches": self._launches}
        current["message"] = reason and messages.to_json(reason)  # each reader prints it in its own language
        if current != status.read(self._root):
            with suppress(OSError):  # a full disk is no reason to stop the application
                status.write(self._root, current)

    def _rotate_logs(self) -> None:
        logs.rotate(self._root)
        if self._mode == "systemd":
            logs.rotate_application_logs(self._root)


def _main_has_finished(children: list[Child]) -> bool:
    return children[-1].process.name == MAIN and children[-1].is_finished


def _problem(child: Child) -> str:
    return str(child.problem) if child.process.name == MAIN else labelled(child.process.name, child.problem)
