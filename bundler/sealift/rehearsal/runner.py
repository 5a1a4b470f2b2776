"""Decide whether and how a release can be rehearsed on this staging host, and run the rehearsal."""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
from cryptography.hazmat.primitives.asymmetric import ed25519

from sealift import frozen_runtime, process, toolchain
from sealift.elf import baseline
from sealift.rehearsal import plan, rootfs, site_values
from sealift.rehearsal.script import script_for
from sealift.signing.keys import Signer
from sealift.steps.base import BuildContext
from sealift_runtime import disk
from sealift_runtime.console import say
from sealift_runtime.errors import SealiftError
from sealift_runtime.format import envelope, keys, trust_root
from sealift_runtime.format.documents import NOTHING_ASKED, REHEARSAL_PASSED, STARTED_ONLY
from sealift_runtime.preflight.checks import check_host
from sealift_runtime.preflight.host import Host, version_tuple
from sealift_runtime.preflight.probe import probe
from sealift_runtime.preflight.verdict import UNFIT

# A user namespace gives the right to create the other namespaces, so this needs no root.
_UNSHARE = ["unshare", "--user", "--map-root-user", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
_PYTHON_MODULE = [sys.executable, "-P", "-m"]
_PAGE = 4096
_NO_NAMESPACES = "the staging host does not allow user namespaces"


class RehearsalRunner:
    def __init__(self, context: BuildContext) -> None:
        self._context, self._requirements = context, context.release.requirements
        self._script = script_for(context.source, context.release)
        self._env = process.CLEAN_ENV | plan.ENVIRONMENT | {"PYTHONPATH": ":".join(filter(None, sys.path))}

    def obstacle(self) -> str | None:
        """Why this release cannot be rehearsed here. None if it can."""
        requirements = self._requirements
        if gpu := requirements.gpu:
            if "llama.cpp" not in requirements.uses:
                return "the engine needs a GPU, and a rehearsal has none"
            requirements = requirements._replace(memory=requirements.memory + gpu.memory)  # it falls back to the CPU
        if refusal := next((each for each in check_host(requirements, self._host) if each.verdict == UNFIT), None):
            return f"the rehearsal's host differs from the target: {refusal.finding}"
        if self.isolation == "namespaces":
            return None
        if need := self._agent_need_for_namespaces():
            return f"{_NO_NAMESPACES}, and the agent {need}"
        if not self._succeeds([*_PYTHON_MODULE, "sealift.rehearsal.seccomp"]):
            return f"{_NO_NAMESPACES}, and its kernel cannot cut the network with seccomp (that needs Linux 5.9)"
        return None

    def record(self) -> dict[str, Any]:
        """Signed before the rehearsal runs. It is true of any bundle, because a failed rehearsal leaves none."""
        script = self._script
        record = {"isolation": self.isolation, "glibc": self._host.glibc, "steps": len(script.steps)}
        if script.as_root if self.isolation == "namespaces" else os.geteuid() == 0:
            record["user"] = "root"
        if script.ready:
            record["ready"] = script.ready
        if self._requirements.gpu:
            record["gpu"] = "not used"
        if (agent := self._context.source.agent_config) and agent.database_url:
            record["database"] = "not used"
        if script.steps or script.ready or script.has_health_check:
            return {"status": REHEARSAL_PASSED} | record
        return {"status": STARTED_ONLY, "reason": NOTHING_ASKED} | record

    @contextmanager
    def run_afterwards(self, bundle_fd: int, key: keys.PublicKey) -> Iterator[None]:
        """The block writes the bundle, while the sandbox is set up. If the block succeeds, the rehearsal runs."""
        script, glibc = self._script, self._host.glibc
        with self._context.cache.scratch("rehearsals") as scratch, self._ready(script, bundle_fd, key, scratch) as play:
            yield
            if self.isolation == "namespaces":
                say(f"rehearsing on glibc {glibc} with no network")
            else:
                say(f"{_NO_NAMESPACES}: rehearsing on its own glibc {glibc}, with the network cut by seccomp")
            outcome = play()
        for answer in outcome.answers:
            say(f"  {answer}")
        if outcome.failure:
            raise SealiftError(
                f"the rehearsal failed: {outcome.failure}", outcome.details, remedy=self._remedy(outcome)
            )
        if script.has_program and not script.steps:
            say("warning: the recipe has no `smoke` steps, so a download on first use would fail only at the site")

    def play(self, script: plan.Script, bundle_fd: int, key: keys.PublicKey, scratch: Path) -> plan.Outcome:
        """Install the bundle in a sandbox under `scratch`, and follow the script."""
        with self._ready(script, bundle_fd, key, scratch) as play:
            return play()

    @contextmanager
    def _ready(
        self, script: plan.Script, bundle_fd: int, key: keys.PublicKey, scratch: Path
    ) -> Iterator[Callable[[], plan.Outcome]]:
        """Start the rehearsal's process. It does not read the bundle until the function that this gives is called."""
        command = [
            *_PYTHON_MODULE,
            "sealift.rehearsal.scenario",
            str(self._write_plan(script, bundle_fd, key, scratch)),
        ]
        if self.isolation == "namespaces":
            command = [*_UNSHARE, *command] if script.is_online else [*_UNSHARE, "--net", *command]
        uses_host_ports = script.has_program if script.is_online else self.isolation == "seccomp"
        ports = disk.locked(
            self._context.cache.area("locks") / "ports", "another rehearsal that uses this host's ports"
        )
        activity = "downloading" if script.is_online else "rehearsing"
        ours, theirs = socket.socketpair()
        command.append(str(theirs.fileno()))
        # `ours` is closed first, which ends a process that still waits.
        with (
            theirs,
            process.started(command, activity, env=self._env, pass_fds=[bundle_fd, theirs.fileno()]) as child,
            ours,
        ):

            def play() -> plan.Outcome:
                with ports if uses_host_ports else nullcontext():
                    ours.sendall(plan.BEGIN)
                    child.wait()
                return plan.Outcome.model_validate_json((scratch / "outcome.json").read_bytes())

            yield play

    def _write_plan(self, script: plan.Script, bundle_fd: int, key: keys.PublicKey, scratch: Path) -> Path:
        """Also writes what an operator would bring: the trust file and the site's values."""
        cache, has_namespaces = self._context.cache, self.isolation == "namespaces"
        planned = plan.Plan(
            script=script,
            isolation=self.isolation,
            scratch=scratch,
            runtime=frozen_runtime.build(cache, self._context.target.arch),
            bundle_fd=bundle_fd,
            rootfs=rootfs.build(cache, self._host.glibc) if has_namespaces else None,
            release_in_memory=has_namespaces and not script.download_home and self._release_fits_in_memory(),
            tls=_tls_files(script),
            hidden=[Path.home().resolve(), self._context.source.folder.resolve(), cache.root],
        )
        workspace = scratch / plan.WORKSPACE
        (workspace / plan.HOME).mkdir(parents=True)
        (workspace / plan.TRUST).write_text(_trust_root_for(key))
        site_values.write(workspace / plan.VALUES, script.values, script.secret_keys)
        (scratch / "plan.json").write_text(planned.model_dump_json(by_alias=True))
        return scratch / "plan.json"

    @cached_property
    def isolation(self) -> plan.Isolation:
        return "namespaces" if self._succeeds([*_UNSHARE, "--net", "true"]) else "seccomp"

    @cached_property
    def _host(self) -> Host:
        """What the application will find. In namespaces, that is the newest packaged glibc that the target has."""
        if self.isolation == "seccomp":
            return probe()
        wanted = [self._context.target.newest_within(toolchain.SYSROOTS), self._requirements.glibc or "0"]
        usable = (each for each in toolchain.SYSROOTS if version_tuple(each) >= max(map(version_tuple, wanted)))
        return probe()._replace(glibc=next(usable, toolchain.SYSROOTS[-1]), libraries=tuple(baseline.BASE_LIBRARIES))

    def _release_fits_in_memory(self) -> bool:
        """With room to spare, since the application may need much more memory than its release declares."""
        size = sum(member.size + _PAGE for member in self._context.release.files.members.values())
        available = min(psutil.virtual_memory().available, self._host.memory or 0)
        return size <= (available - self._requirements.memory) // 6

    def _agent_need_for_namespaces(self) -> str | None:
        """Without them, the agent would change the staging host itself, or could not start on it."""
        if (config := self._context.source.agent_config) is None:
            return None
        if config.host not in ("127.0.0.1", "localhost", "0.0.0.0", "::1", "::"):
            return f"listens on {config.host}"
        paths = [*self._context.source.agent_state_paths, *filter(None, [config.tls_cert_path, config.tls_key_path])]
        outside = sorted(path for path in paths if not path.is_relative_to(config.folder))
        return f"uses {outside[0]}, outside its install root" if outside else None

    def _remedy(self, outcome: plan.Outcome) -> str:
        if outcome.used_network:
            return (
                "To ship what the application downloads, build again with --capture, which runs it with the network. "
                "If this is telemetry, turn it off in `env`. If it is a system of the site, list it in rehearsal.allow."
            )
        output = "\n".join(outcome.details)
        if advice := next(filter(None, (advise(output) for advise in self._context.release.advisers)), None):
            return advice
        if "connection refused" in output.lower() and not self._context.recipe.capture:
            return (
                "A connection to this host was refused. If the application downloads from a server or a proxy on "
                "staging, build again with --capture. Otherwise check its ports, and the order of its processes."
            )
        if self.isolation == "namespaces" and "permission denied" in output.lower() and not self._script.as_root:
            return (
                "The application runs as an ordinary user, and its release is read-only. If it writes to its working "
                'directory, set workdir: "${SEALIFT_STATE_DIR}". If it needs root, as for a port below 1024, '
                "set rehearsal.as_root."
            )
        if self.isolation == "namespaces":
            return (
                "The same would happen across the gap, so no bundle was written. Correct the application or the recipe."
            )
        return (
            "No bundle was written. Without user namespaces, the application shares this host's ports and addresses, "
            "and can write only to its install root and /tmp. If that is the cause, build where they are allowed."
        )

    def _succeeds(self, command: list[str]) -> bool:
        try:
            process.run(command, "testing the sandbox", env=self._env)
        except (process.ProcessError, FileNotFoundError):
            return False
        return True


def _tls_files(script: plan.Script) -> list[tuple[Path, str]]:
    if script.tls is None:
        return []
    from sealift.rehearsal.certificate import certificate_and_key  # X.509 takes 0.03 s to import

    return list(zip(script.tls, certificate_and_key(), strict=True))


def _trust_root_for(key: keys.PublicKey) -> str:
    """A throwaway trust root. With a plain key, the runtime would follow a carried root that needs more signers."""
    owner = Signer.of(ed25519.Ed25519PrivateKey.generate())
    root_role, release_role = (trust_root.Role({keys.fingerprint(each): each}) for each in (owner.public_key, key))
    payload = trust_root.TrustRoot(1, root_role, release_role).encode()
    return envelope.to_lines([owner.sign(envelope.Envelope(trust_root.TYPE, payload))]).decode()
