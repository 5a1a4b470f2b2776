"""Run the bundled llama-server on a private socket, and start it again if it dies."""

import asyncio
import ctypes
import logging
import os
import signal
from collections import deque
from pathlib import Path

import httpx

from sealift_agent import disk
from sealift_agent.config import Config, Endpoint
from sealift_agent.config.models import slot_count
from sealift_agent.errors import AgentError, Failure, UsageError
from sealift_agent.model import tuning
from sealift_agent.model.dialects import NO_OPTIONS, BundledLlamaCpp, CallOptions
from sealift_agent.model.replies import Reply
from sealift_agent.model.servers import Server
from sealift_agent.model.slots import SlotPool
from sealift_agent.schemas import Json

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
_RESTART_PAUSE = 1.0


class EngineProcess(Server):
    """The engine starts when it is first needed, and stops when the event loop's work is cancelled."""

    def __init__(self, config: Config, model_key: str, *other_keys: str) -> None:
        """The keys are those of the config that name the files to load."""
        for key in (model_key, *other_keys, "engine_path"):
            if (path := getattr(config, key)) and not path.is_file():
                raise UsageError(f"{key}: {path} is not a file. Check that path in the config.")
        super().__init__(Endpoint(url="http://engine"))
        self._config, self._model = config, getattr(config, model_key)
        self._last_lines: deque[str] = deque(maxlen=15)
        self._supervisor: asyncio.Task[None] | None = None
        self._was_ever_ready = False
        self.failure: AgentError | None = None  # set if the engine never became ready

    async def ready(self) -> None:
        self._supervisor = self._supervisor or asyncio.create_task(self._supervise())
        while not self.is_ready:
            if self.failure:
                raise Failure("model_unavailable", str(self.failure))
            await asyncio.sleep(0.02)

    async def probe(self) -> None:
        """`_supervise` keeps `is_ready` up to date."""
        await asyncio.sleep(0.05)  # so that it notices if the engine has just died

    async def _supervise(self) -> None:
        # Through a descriptor, since a socket's path has at most 107 bytes and the state folder's may be longer.
        with (
            disk.scratch_folder(self._config.scratch) as socket_folder,
            disk.opened(socket_folder, os.O_PATH) as fd,
        ):
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
            socket = httpx.AsyncHTTPTransport(uds=f"/proc/self/fd/{fd}/engine.sock", verify=False, limits=limits)
            self.client = httpx.AsyncClient(transport=socket, timeout=None, trust_env=False)
            while not self.failure:
                await self._run_and_report(Path(socket_folder))

    async def _run_and_report(self, socket_folder: Path) -> None:
        try:
            status = str(await self._run_once(socket_folder))
        except OSError as error:
            status = str(error)
        self.is_ready = False
        report = AgentError(
            f"The engine exited ({status}) with {self._model.name}. Its last output was:", self._last_lines
        )
        if self._was_ever_ready:
            log.error("%s\nThe engine is started again.", report)
            await asyncio.sleep(_RESTART_PAUSE)
        else:
            self.failure = report

    async def _run_once(self, socket_folder: Path) -> int:
        (socket_folder / "engine.sock").unlink(missing_ok=True)
        prctl = ctypes.CDLL(None).prctl
        process = await asyncio.create_subprocess_exec(
            *self._command(),
            cwd=socket_folder,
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
                process.kill()  # it has nothing to save
                await process.wait()

    async def _await_model(self) -> None:
        while not self.is_ready:
            await asyncio.sleep(0.05)
            await super().probe()
        self._was_ever_ready = True

    def _environment(self) -> dict[str, str]:
        """Only the choice of GPUs and the CUDA cache. A variable such as LLAMA_ARG_* could change any setting."""
        gpu_choice = {
            name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER") if name in os.environ
        }
        return gpu_choice | {"CUDA_CACHE_PATH": str(self._config.state_dir / "cuda-cache")}

    def _command(self) -> list[str]:
        return [
            *(str(self._config.engine_path), "--model", str(self._model), "--host", "engine.sock"),
            *("--threads", str(self._threads()), "--cache-ram", "0", "--offline", "--no-ui", "--no-slots"),
            *("--load-mode", "none"),  # mapped weights would be in memory twice, once repacked for the processor
            *("--log-verbosity", "2"),  # warnings and errors, and never a prompt
            *self._options(),
        ]

    def _threads(self) -> int:
        return self._config.model_n_threads or len(os.sched_getaffinity(0))

    def _options(self) -> list[str]:
        raise NotImplementedError


class Engine(EngineProcess):
    """The chat model."""

    llama_cpp_dialect = BundledLlamaCpp()

    def __init__(self, config: Config) -> None:
        super().__init__(config, "model_path", "model_lora_path")
        self._slot_count = config.workers if tuning.has_state_per_slot(self._model) else slot_count(config.workers)
        self._slots = SlotPool(self._slot_count, config.workers, config.model_n_ctx, self._erase_slot)

    async def chat(self, request: Json, options: CallOptions = NO_OPTIONS) -> Reply:
        async with self._slots.slot_for(request, is_conversation=options.is_conversation) as slot:
            reply = await super().chat(request | {"id_slot": slot.number}, options)
            slot.add_reply(reply)
            return reply

    async def _erase_slot(self, number: int) -> None:
        await self._send(f"{self._base_url}/slots/{number}?action=erase", {"id_slot": number})

    def _options(self) -> list[str]:
        config = self._config
        reads_faster = tuning.reads_faster_without_repacking(self._model, config.engine_path)
        return [
            *("--ctx-size", str(config.model_n_ctx * config.workers), "--parallel", str(self._slot_count)),
            *("--kv-unified", "--kv-unified-per-slot", str(config.model_n_ctx)),  # so uneven prompts share a batch
            *("--slot-save-path", "."),  # without it, no slot can be erased. Nothing is ever saved.
            *(("--no-repack",) if reads_faster and tuning.has_long_prompts(config) else ()),
            *(("--lora", str(config.model_lora_path)) if config.model_lora_path else ()),
            *("--reasoning", "off"),  # as in the quality gate. A classifier needs the first token to be the answer.
        ]
