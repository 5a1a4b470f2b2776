"""Run the bundled llama-server on a private socket, and start it again if it dies."""

import asyncio
import ctypes
import logging
import os
import signal
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx

from sealift_agent.config import Config
from sealift_agent.errors import AgentError, UsageError

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
_RESTART_PAUSE = 1.0


class Engine:
    def __init__(self, config: Config) -> None:
        for key in ("model_path", "model_lora_path", "engine_path"):
            if (path := getattr(config, key)) and not path.is_file():
                raise UsageError(f"{key}: {path} is not a file")
        self._config = config
        self._last_lines: deque[str] = deque(maxlen=15)
        self.is_ready = False
        self.failure: AgentError | None = None  # set if it never came up
        self.client: httpx.AsyncClient

    @asynccontextmanager
    async def running(self, on_failure: Callable[[], None]) -> AsyncIterator[None]:
        with tempfile.TemporaryDirectory(prefix=".engine-", dir=self._config.state_dir) as private:
            # Through a descriptor, since a socket's path has at most 107 bytes and the state folder's may be longer.
            fd = os.open(private, os.O_PATH)
            transport = httpx.AsyncHTTPTransport(uds=f"/proc/self/fd/{fd}/engine.sock", verify=False)
            self.client = httpx.AsyncClient(
                transport=transport, base_url="http://engine", timeout=self._config.model_timeout, trust_env=False
            )
            supervisor = asyncio.create_task(self._supervise(Path(private), on_failure))
            try:
                yield
            finally:
                supervisor.cancel()
                with suppress(asyncio.CancelledError):
                    await supervisor
                await self.client.aclose()
                os.close(fd)

    async def _supervise(self, private: Path, on_failure: Callable[[], None]) -> None:
        has_worked = False
        while True:
            try:
                status = str(await self._run_once(private))
            except OSError as error:
                status = str(error)
            has_worked |= self.is_ready
            self.is_ready = False
            report = "\n  ".join([f"the engine ended ({status})", *self._last_lines])
            if not has_worked:
                self.failure = AgentError(report)
                on_failure()
                return
            log.error("%s\nstarting it again", report)
            await asyncio.sleep(_RESTART_PAUSE)

    async def _run_once(self, private: Path) -> int:
        (private / "engine.sock").unlink(missing_ok=True)
        prctl = ctypes.CDLL(None).prctl
        process = await asyncio.create_subprocess_exec(
            *self._command(),
            cwd=private,
            env=self._environment(),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is for the agent, which then stops the engine in order
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),  # never outlive a killed agent
        )
        probe = asyncio.create_task(self._await_model())
        try:
            assert process.stdout
            while output := await process.stdout.read(1 << 16):
                self._last_lines.extend(output.decode(errors="replace").splitlines())
            return await process.wait()
        finally:
            probe.cancel()
            if process.returncode is None:
                process.kill()  # it holds nothing that needs saving
                await process.wait()

    async def _await_model(self) -> None:
        while not self.is_ready:
            await asyncio.sleep(0.05)
            with suppress(httpx.TransportError):
                self.is_ready = (await self.client.get("/health")).is_success
        log.info("the model is loaded")

    def _environment(self) -> dict[str, str]:
        """Only which cards to use, and where compiled PTX is kept. LLAMA_ARG_* variables could change any setting."""
        cards = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER") if name in os.environ}
        return cards | {"CUDA_CACHE_PATH": str(self._config.state_dir / "cuda-cache")}

    def _command(self) -> list[str]:
        config = self._config
        threads = config.model_n_threads or len(os.sched_getaffinity(0))
        return [
            *(str(config.engine_path), "--model", str(config.model_path), "--host", "engine.sock"),
            *("--ctx-size", str(config.model_n_ctx * config.workers), "--parallel", str(config.workers)),
            *("--threads", str(threads), "--cache-ram", "0", "--offline", "--no-ui", "--no-slots"),
            *("--load-mode", "none"),  # mapped weights would be in memory twice, once repacked for the processor
            *(("--lora", str(config.model_lora_path)) if config.model_lora_path else ()),
            *("--log-verbosity", "2"),  # warnings and errors, and never a prompt
        ]
