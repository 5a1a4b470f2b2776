"""The engine's settings that depend on the model's file, the host's processor and the agent's work."""

import re
from contextlib import suppress
from pathlib import Path

from sealift_agent.config import Config

_HEADER_BYTES = 32 << 20  # a GGUF's settings come first, and a vocabulary of 260,000 tokens takes half of this
_ARCHITECTURE_BYTES = 1 << 20  # those of the architecture come before the vocabulary
_FILE_TYPE = re.compile(rb"general\.file_type\x04\0\0\0(.)\0\0\0", re.DOTALL)
_MOSTLY_Q4_K = (14, 15)  # Q4_K_S and Q4_K_M
_STATE_PER_SLOT = re.compile(rb"\.(?:ssm\.|wkv\.|shortconv\.|attention\.sliding_window)")
_VNNI_KERNELS = {"cascadelake", "cooperlake", "icelake", "zen4"}


def has_state_per_slot(model: Path) -> bool:
    """Whether it has recurrent or sliding-window layers. For those, each slot takes memory of its own."""
    return bool(_STATE_PER_SLOT.search(_start_of(model, _ARCHITECTURE_BYTES).partition(b"tokenizer.ggml.tokens")[0]))


def has_long_prompts(config: Config) -> bool:
    """Documents, tools and skills fill a prompt. In plain chat, the model writes more tokens than it reads."""
    return bool(config.collections) or config.tools_config_path.is_file() or any(config.skills_dir.glob("*/"))


def reads_faster_without_repacking(model: Path, engine: Path, cpu_info: Path = Path("/proc/cpuinfo")) -> bool:
    """With AVX-512 VNNI, llama.cpp's tiled kernel reads a prompt faster than its kernel for repacked Q4_K weights.

    But it uses the tiled kernel only for weights that are not repacked, and those write an answer more slowly.
    AMX and the other types need repacking.
    """
    kernels = {path.stem.removeprefix("libggml-cpu-") for path in engine.parent.glob("libggml-cpu-*.so")}
    flags = cpu_info.read_text().split() if kernels & _VNNI_KERNELS and cpu_info.exists() else []
    if "avx512_vnni" not in flags or ("amx_int8" in flags and "sapphirerapids" in kernels):
        return False
    file_type = _FILE_TYPE.search(_start_of(model, _HEADER_BYTES))
    return file_type is not None and ord(file_type[1]) in _MOSTLY_Q4_K


def _start_of(model: Path, size: int) -> bytes:
    """The engine itself reports a file that cannot be read."""
    with suppress(OSError), model.open("rb") as file:
        return file.read(size)
    return b""
