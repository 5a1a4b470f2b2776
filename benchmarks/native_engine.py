"""A stock llama-server for this processor, as a peer: the engine's source and compiler, with CMake's defaults."""

import os
import shutil
import sys

from figures import TOP
from sealift import process, toolchain
from sealift.cache import Cache
from sealift.engines import llama_cpp

sys.path.insert(0, str(TOP / "tests"))
from chat_models import SMALL
from embedding_models import pipeline_for

OPTIONS = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DLLAMA_OPENSSL=OFF", "-DLLAMA_USE_PREBUILT_UI=OFF"]


def native_server():
    """Its path, and the environment to run it in. It is compiled once, and then comes from the build cache."""
    cache = Cache()

    def make(out, work):
        engine = pipeline_for(work, {"name": "chat", "source": f"hf:{SMALL}"}, cache)[1].llama_cpp()
        env, build = toolchain.environment(cache, engine.compiler), work / "build"
        libraries = toolchain.prefix(cache, engine.compiler) / "lib"
        env |= {"LD_LIBRARY_PATH": str(libraries)}
        process.run(["cmake", "-S", engine.source(), "-B", build, *OPTIONS], "configuring a native build", env=env)
        process.run(["ninja", "-C", build, "-j", str(os.cpu_count()), "llama-server"], "compiling it", env=env)
        shutil.copytree(build / "bin", out, symlinks=True, dirs_exist_ok=True)
        for name in ("libgomp.so.1", "libstdc++.so.6", "libgcc_s.so.1"):
            shutil.copy(libraries / name, out)

    folder = cache.get_or_make("native-engine", [llama_cpp.SHA256, OPTIONS], make, "compiling a stock llama-server")
    return folder / "llama-server", {"LD_LIBRARY_PATH": str(folder)}
