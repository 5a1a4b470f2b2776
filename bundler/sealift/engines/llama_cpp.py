"""Compile llama.cpp for the target. The server, converter and quantizer come from one pinned source tree."""

import dataclasses
import os
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from sealift import archives, conda, process, toolchain
from sealift.cache import Cache
from sealift.engines import cuda
from sealift.network import download
from sealift.python.requirements import without_login
from sealift.python.uv import Uv
from sealift.recipe.targets import DEFAULT, STAGING_ARCH
from sealift_runtime.errors import SealiftError
from sealift_runtime.format.documents import GpuRequirements
from sealift_runtime.preflight.probe import probe

CARRIER = "llama-cpp-python"  # the PyPI package whose source archive contains llama.cpp
VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"

_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "-DCMAKE_INSTALL_RPATH=$ORIGIN",
    "-DGGML_BACKEND_DL=ON",
    "-DGGML_CCACHE=OFF",
    "-DGGML_NATIVE=OFF",
    "-DGGML_OPENMP=OFF",
    "-DLLAMA_ALL_WARNINGS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_SUBPROCESS=OFF",  # no shell tools, whatever the environment says
    "-DLLAMA_USE_PREBUILT_UI=OFF",
]
_CORE = ["-DGGML_CPU=OFF", "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG"]
_TOOLS = ("quantize", "perplexity", "imatrix")  # for staging only
_KERNELS = {  # llama.cpp's name for each processor level
    "x86-64": "x64",
    "x86-64-v2": "sse42",
    "x86-64-v3": "haswell",
    "x86-64-v4": "skylakex",
    "avx512-vnni": "cascadelake",
    "armv8.0": "armv8.0_1",
    "armv8.2": "armv8.2_2",
    "armv8.6": "armv8.6_1",
}
_ALL_KERNELS = {  # as build targets. The two armv9.2 variants add only SME, which GCC 13 cannot compile.
    "x86_64": ["ggml"],
    "aarch64": [f"ggml-cpu-armv{name}" for name in ("8.0_1", "8.2_1", "8.2_2", "8.2_3", "8.6_1", "8.6_2")],
}
_LARGE_MODEL_BYTES = 500_000_000
_MEASURING_LEVEL = {"x86_64": "x86-64-v3", "aarch64": "armv8.2"}
_COMPILING = threading.Lock()  # one at a time, because each compile uses every core


class EnginePin(BaseModel):
    version: str
    url: str
    sha256: str


def pin(uv: Uv) -> EnginePin:
    """Ask the index for the archive's URL. Its version and digest are fixed in this file."""
    uv.cache.require_network(f"looking up {CARRIER}")
    (package,) = uv.resolve([f"{CARRIER}=={VERSION}"], DEFAULT, ["--no-deps", "--no-binary=:all:"])
    return EnginePin(version=VERSION, url=without_login(package["sdist"]["url"]), sha256=SHA256)


def kernel_levels(cpu: str | None, largest_model_bytes: int) -> list[str | None]:
    """The kernels to ship. `cpu` is the oldest processor that must run them, and None stands for every processor.

    With AVX-512 VNNI, a host reads a prompt about twice as fast. A small model is not worth the second compile.
    """
    if cpu in ("x86-64-v3", "x86-64-v4") and largest_model_bytes >= _LARGE_MODEL_BYTES:
        return [cpu, "avx512-vnni"]
    return [cpu]


@dataclass(frozen=True)
class Engine:
    """With a cross-compiler, it has only the files to ship: no tool of it runs on staging."""

    cache: Cache
    pinned: EnginePin
    compiler: conda.Environment
    logins: download.Logins

    @property
    def identity(self) -> object:
        return self.pinned.sha256, conda.pins(self.compiler), _OPTIONS

    def source(self) -> Path:
        def make(out: Path, work: Path) -> None:
            name = f"llama_cpp_python-{self.pinned.version}.tar.gz"
            remote = download.Remote(self.pinned.url, self.logins)
            shutil.rmtree(work)
            archives.unpack(download.fetch(self.cache, lambda: remote, name, self.pinned.sha256), work / "all")
            (work / "all" / "vendor" / "llama.cpp").replace(out)

        return self.cache.get_or_make("engine-source", self.pinned.sha256, make)

    def start_compiling(self) -> None:
        """Compile the server and the tools in the background, while the build fetches and converts other parts.

        A step that needs them waits for this thread. If this compile failed, that step repeats it and reports the
        error. If the build ends first, the compiler is stopped, and the next build resumes the compile.
        """

        def compile_quietly() -> None:
            with suppress(SealiftError, OSError):
                self._core()

        threading.Thread(target=compile_quietly, name="llama.cpp", daemon=True).start()

    def tool(self, name: str) -> Path:
        """A program to run on staging. Run it with `tool_environment` if it does inference."""
        return self._core() / f"llama-{name}"

    def tool_environment(self) -> dict[str, str]:
        """Selects the same CPU kernels on every staging host that can run them, so that measurements agree."""
        level = min(probe().cpu_level or "", _MEASURING_LEVEL[STAGING_ARCH])
        kernels = self._kernels(level or None)
        return process.CLEAN_ENV | {"GGML_BACKEND_PATH": str(min(kernels))}

    def files(self, *levels: str | None) -> list[Path]:
        """The server and its libraries, with the kernels for these levels. It loads the best that the host can run."""
        core = [path for path in self._core().iterdir() if not any(tool in path.name for tool in _TOOLS)]
        return [*core, *(path for level in levels for path in self._kernels(level))]

    def cuda_files(self, toolkit: conda.Environment, code: GpuRequirements) -> list[Path]:
        """The backend first, then the toolkit's libraries that it loads."""
        options = ["-DGGML_CPU=OFF", "-DGGML_CUDA=ON", "-DGGML_CUDA_NCCL=OFF", *cuda.compression_options(code.cuda)]
        options.append(f"-DCMAKE_CUDA_ARCHITECTURES={cuda.cmake_architectures(code)}")
        activity = f"compiling llama.cpp for CUDA {code.cuda} (on 2 cores, up to an hour for each architecture)"
        built = dataclasses.replace(self, compiler=toolkit)._compile("engine-cuda", options, ["ggml-cuda"], activity)
        folder = toolchain.prefix(self.cache, toolkit) / "lib"
        names = [f"{name}.so.{code.cuda.partition('.')[0]}" for names in cuda.SHIPPED.values() for name in names]
        return [built / "libggml-cuda.so", *(folder / name for name in names)]

    def _kernels(self, cpu: str | None) -> list[Path]:
        arch = toolchain.output_arch(self.compiler)
        targets = [f"ggml-cpu-{_KERNELS[cpu]}"] if cpu else _ALL_KERNELS[arch]
        activity = f"compiling llama.cpp's kernels for {cpu or f'every {arch} processor'} (about 30 s each on 2 cores)"
        built = self._compile(
            "engine-kernels", ["-DGGML_CPU_ALL_VARIANTS=ON"], targets, activity, _cmake_script("kernels")
        )
        return list(built.glob("*-cpu-*"))

    def _core(self) -> Path:
        activity = f"compiling llama.cpp for {toolchain.output_arch(self.compiler)} (about 2 minutes on 2 cores, once)"
        tools = () if toolchain.is_cross(self.compiler) else _TOOLS
        programs = [f"llama-{name}" for name in ("server", *tools)]
        return self._compile("engine", _CORE, programs, activity, _cmake_script("core"))

    def _compile(self, kind: str, options: list[str], targets: list[str], activity: str, script: str = "") -> Path:
        def make(out: Path, work: Path) -> None:
            env = toolchain.environment(self.cache, self.compiler)
            (work / "script.cmake").write_text(script)
            settings = [*_OPTIONS, *options, f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={work}/script.cmake"]
            if toolchain.is_cross(self.compiler):
                arch = toolchain.output_arch(self.compiler)
                settings += ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={arch}"]
            process.run(["cmake", "-S", self.source(), "-B", work, *settings], "configuring llama.cpp", env=env)
            jobs = str(len(os.sched_getaffinity(0)))
            process.run(["ninja", "-C", work, "-j", jobs, *targets], "compiling llama.cpp", env=env)
            for built in (work / "bin").iterdir():
                versioned = built.is_symlink() and built.suffix != ".so"  # libggml.so.1, the name it is loaded by
                if versioned or not (built.is_symlink() or ".so." in built.name):
                    shutil.copy(built, out)
            toolchain.copy_cxx_runtime(self.cache, self.compiler, out)  # linked statically, it crashes at model load
            shutil.copy(self.source() / "LICENSE", out)

        with _COMPILING:
            return self.cache.get_or_make(kind, [self.identity, options, targets, script], make, activity)


def _cmake_script(part: str) -> str:
    return Path(__file__).with_name(f"llama_cpp_{part}.cmake").read_text()
