"""The rehearsal's own process. It does what an operator would, and writes the outcome beside its plan."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil

from sealift.recipe.keys.staging import Smoke
from sealift.rehearsal.changes import ChangeWatch
from sealift.rehearsal.plan import BEGIN, ENVIRONMENT, HOME, INSTALL_ROOT, TRUST, UNLOCK, VALUES, Outcome, Plan
from sealift.rehearsal.sandbox import Sandbox
from sealift.rehearsal.seccomp_filter import skip_flushes
from sealift_runtime import linux
from sealift_runtime.integrity import authenticate
from sealift_runtime.programs import SYSTEM_PATH
from sealift_runtime.root import PROGRAM, Root
from sealift_runtime.service import polling, status
from sealift_runtime.service.environment import EXPANDABLE, Environment
from sealift_runtime.service.health import HealthCheck
from sealift_runtime.service.home import link_files

_WITHOUT_GPU = ("--despite", "gpu")
_WATCH_SECONDS = 2.0  # the least time for an application that gets no smoke request
_STOP_SECONDS = 15.0


class _RehearsalError(Exception):
    """Its arguments are what failed, and then lines of detail."""


class _Answer(NamedTuple):
    status: int
    text: str
    errors: str = ""


class Scenario:
    def __init__(self, plan: Plan, sandbox: Sandbox) -> None:
        self._plan, self._script, self._sandbox = plan, plan.script, sandbox
        self._runtime, self._root = str(sandbox.runtime / PROGRAM), sandbox.workspace / INSTALL_ROOT
        self._log = plan.scratch / "application.log"
        self._saved = dict(plan.script.values)
        self._answers: list[str] = []

    def run(self) -> Outcome:
        failure, details = None, []
        with closing(self._sandbox):
            try:
                self._install()
                self._start_and_test()
                if not self._script.download_home:
                    self._require_unchanged()
            except _RehearsalError as error:
                failure, *details = error.args
        if attempts := list(self._sandbox.network.attempts):
            failure, details = "the application tried to use the network", attempts
        if failure and self._log.exists():
            details += [f"| {line}" for line in self._log.read_text(errors="replace").splitlines()[-20:]]
        return Outcome(failure=failure, details=details, used_network=bool(attempts), answers=self._answers)

    def _install(self) -> None:
        workspace = self._sandbox.workspace
        inputs = "--trust", str(workspace / TRUST), "--values", str(workspace / VALUES)
        install = self._spawn_runtime(
            "install", "-", *inputs, *_WITHOUT_GPU, stdin=self._plan.bundle_fd, preexec_fn=skip_flushes
        )
        from sealift.network import client  # the install does not wait for this import, which takes 0.1 s

        self._http = client.local_session()
        _require_success(install, "the install failed")
        self._root_from_here = root = Root(self._outside(self._root))
        self._installed = authenticate(root.active(), root.trust())
        self._changes = ChangeWatch(root)
        # A start links these files too, but commands can come before it.
        link_files(root.active(), self._outside(self._script.download_home or Root(self._root).state))
        for place, pem in self._plan.tls:
            (path := self._outside(self._root / place)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:  # the certificate and the key may be one file
                file.write(pem)

    def _require_unchanged(self) -> None:
        """A start has compared every byte with the signature. Only a later change needs that done again."""
        if not (self._script.has_program and self._changes.proves_unchanged()):
            failure = "the application changed its own release, so it would never start again"
            _require_success(self._spawn_runtime("check"), failure)

    def _run_probes(self) -> None:
        for command in self._script.probes:
            failure = "a package that the recipe asks for cannot be imported"
            try:
                answer = self._run_command(command)
            except subprocess.TimeoutExpired as error:
                raise _RehearsalError(f"{failure} within {self._script.timeout} s (rehearsal.timeout)") from error
            if answer.status:
                raise _RehearsalError(failure, *answer.errors.splitlines()[-30:])
            self._answers += answer.text.splitlines()

    def _start_and_test(self) -> None:
        script = self._script
        # The probes run while the application starts, unless both might then download the same file at once.
        probes_come_first = bool(script.download_home) or not script.has_program
        if probes_come_first:
            self._run_probes()
        if not script.has_program:
            if script.download_home:
                self._run_command([*UNLOCK, "true"])
            self._run_steps(script.steps)
            return
        with self._application_running():
            if not probes_come_first:
                self._run_probes()
            self._test_application()

    @contextmanager
    def _application_running(self) -> Iterator[None]:
        with self._log.open("wb") as log:
            self._application = self._spawn_runtime("start", *_WITHOUT_GPU, stdout=log, stderr=log)
        try:
            yield
        finally:
            if self._application.poll() is None:
                os.killpg(self._application.pid, signal.SIGTERM)
                if not polling.wait(lambda: self._application.poll() is not None, _STOP_SECONDS):
                    os.killpg(self._application.pid, signal.SIGKILL)

    def _test_application(self) -> None:
        script = self._script
        if not script.is_supervised:
            self._wait("the application did not start", self._has_started)
        self._run_steps(script.steps[: script.independent_steps])
        watched_until = time.monotonic() + _WATCH_SECONDS
        if script.has_health_check:
            self._wait("the health check did not pass", self._is_healthy)
        if ready := script.ready:
            self._wait(f"{ready} did not answer 200", lambda: self._status_of(ready) == 200)
        self._run_steps(script.steps[script.independent_steps :])
        if not any(step.url for step in script.steps):  # a command can pass before the application fails
            with suppress(subprocess.TimeoutExpired):
                self._application.wait(max(watched_until - time.monotonic(), 0))
        self._require_no_fault()

    def _wait(self, failure: str, is_done: Callable[[], bool]) -> None:
        def is_over() -> bool:
            self._require_no_fault()
            has_exited = self._application.returncode == 0
            if is_done():
                return True
            if has_exited:
                raise _RehearsalError(f"{failure}, because the application exited with status 0")
            return False

        if not polling.wait(is_over, self._script.timeout):
            raise _RehearsalError(f"{failure} within {self._script.timeout} s (rehearsal.timeout)")

    def _require_no_fault(self) -> None:
        if self._application.poll() or self._sandbox.network.attempts:  # `run` reports the attempts
            raise _RehearsalError(f"the application exited with status {self._application.returncode}")

    def _has_started(self) -> bool:
        """The runtime first checks the release, which takes a while, and then replaces itself with the application."""
        with suppress(psutil.Error):
            return self._runtime not in (psutil.Process(self._application.pid).cmdline() or [self._runtime])
        return self._application.poll() is not None

    def _is_healthy(self) -> bool:
        """The runtime decides. Since each run of it takes 0.1 s, it is asked only when it may agree."""
        if not self._looks_healthy():
            return False
        if self._spawn_runtime("health", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0:
            return True
        time.sleep(0.2)
        return False

    def _looks_healthy(self) -> bool:
        root, release = self._root_from_here, self._installed.release
        if release.needs_supervisor:
            return status.read(root).get("state") == status.HEALTHY
        if (process := release.processes[0]).health.run:  # a command can run only in the sandbox
            return True
        return HealthCheck(root, self._installed, leader=0, process=process).problem_now() is None

    def _status_of(self, url: str) -> int | None:
        try:
            return self._http.get(url, timeout=self._script.timeout).status_code
        except OSError:  # which includes every error of requests
            return None

    def _run_steps(self, steps: list[Smoke]) -> None:
        for step in steps:
            self._run_step(step)

    def _run_step(self, step: Smoke) -> None:
        label = step.url or " ".join(step.run or [])
        title = f"{self._script.step_title} {label}"
        try:
            answer = self._request(step, step.url) if step.url else self._run_command(step.run or [])
        except (OSError, subprocess.TimeoutExpired, UnicodeError) as error:
            raise _RehearsalError(f"{title} gave no answer", str(error)) from error
        default_status = 200 if step.url else 0
        wanted = default_status if step.status is None else step.status
        if answer.status != wanted or step.expect not in answer.text:
            expected = f"status {wanted} and the text {step.expect!r}" if step.expect else f"status {wanted}"
            lines = (answer.text + answer.errors)[-2000:].splitlines()
            raise _RehearsalError(f"{title} expected {expected}, found status {answer.status}", *lines)
        if step.save:
            self._saved[step.save] = answer.text.strip()
        else:
            self._answers.append(f"{label}: {answer.text.strip()[:300]}")

    def _request(self, step: Smoke, url: str) -> _Answer:
        address = urlsplit(url)
        port = address.port or (443 if address.scheme == "https" else 80)
        self._wait(f"the application did not listen at {address.netloc}", lambda: _is_listening(port))
        headers = {name: self._substitute(value) for name, value in step.headers.items()}
        body = None
        if step.body is not None:
            body = self._substitute(json.dumps(step.body), escape=lambda text: json.dumps(text)[1:-1])
            headers = {"Content-Type": "application/json"} | headers
        method = step.method or ("POST" if body else "GET")
        response = self._http.request(
            method, self._substitute(url), data=body, headers=headers, timeout=self._script.timeout
        )
        return _Answer(response.status_code, response.content.decode(errors="replace"))

    def _run_command(self, command: list[str]) -> _Answer:
        """With the application's environment and folder, and like it, unable to write to the release."""
        top = os.fsencode(self._sandbox.top).rstrip(b"/")
        seen_from_here = Environment(self._root_from_here, self._installed).variables()
        env = {os.fsdecode(name): os.fsdecode(value.replace(top, b"")) for name, value in seen_from_here.items()}
        self._saved |= {name: env[name] for name in EXPANDABLE if name in env}
        process = self._spawn(
            ["/bin/sh", "-c", 'cd "$SEALIFT_RELEASE_DIR" && exec "$@"', "sh", *map(self._substitute, command)],
            env=env,
            preexec_fn=_obey_file_modes,
        )
        text, errors = process.communicate(timeout=self._script.timeout)
        return _Answer(process.returncode, text.decode(errors="replace"), errors.decode(errors="replace"))

    def _spawn_runtime(self, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
        return self._spawn([self._runtime, *arguments, "--root", str(self._root)], **options)

    def _spawn(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        env = {"HOME": str(self._sandbox.workspace / HOME), "PATH": SYSTEM_PATH} | ENVIRONMENT
        defaults = {"env": env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self._sandbox.spawn(command, start_new_session=True, **defaults | options)

    def _outside(self, path: Path) -> Path:
        """Where this process finds a path of the application's."""
        return self._sandbox.top / path.relative_to("/")

    def _substitute(self, text: str, escape: Callable[[str], str] = str) -> str:
        """Replace each ${NAME} that is a required setting or a variable of the runtime's, or that a step has saved."""
        return re.sub(r"\$\{(\w+)\}", lambda m: escape(self._saved[m[1]]) if m[1] in self._saved else m[0], text)


def _require_success(process: subprocess.Popen[bytes], failure: str) -> None:
    errors = process.communicate()[1]
    if process.returncode:
        raise _RehearsalError(failure, *errors.decode(errors="replace").splitlines()[:20])


def _obey_file_modes() -> None:
    with suppress(PermissionError):  # an ordinary user obeys them already
        linux.prctl(linux.PR_CAPBSET_DROP, linux.CAP_DAC_OVERRIDE)


def _is_listening(port: int) -> bool:
    """The kernel is asked, because a test connection would use up a server that answers only once."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(
                each.status == psutil.CONN_LISTEN and each.laddr[1] == port for each in child.net_connections("tcp")
            ):
                return True
    return False


def _sandbox_for(plan: Plan) -> Sandbox:
    if plan.isolation == "namespaces":
        from sealift.rehearsal.namespaces import NamespaceSandbox  # pyroute2 takes 0.1 s to import

        return NamespaceSandbox(plan)
    from sealift.rehearsal.seccomp import SeccompSandbox

    return SeccompSandbox(plan)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # if the build is killed, the sandbox is still closed
    del os.environ["LC_ALL"]  # a smoke command would inherit it, and the application does not
    plan_file, from_build = Path(sys.argv[1]), int(sys.argv[2])
    plan = Plan.model_validate_json(plan_file.read_bytes())
    scenario = Scenario(plan, _sandbox_for(plan))
    if os.read(from_build, len(BEGIN)) == BEGIN:  # otherwise the packing has failed
        plan_file.with_name("outcome.json").write_text(scenario.run().model_dump_json())


if __name__ == "__main__":
    main()
