"""The recipe's `engine`, and what it needs of the host to run the models."""

import posixpath
import re
from pathlib import Path

from sealift import toolchain
from sealift.cache import file_sha256
from sealift.engines import cuda, llama_cpp, vllm, vllm_kernels
from sealift.preflight.requirements import ModelVariant
from sealift.sbom.components import Component
from sealift.steps.base import BuildContext, Contribution
from sealift_agent.errors import nearest
from sealift_runtime.console import say
from sealift_runtime.format.documents import GpuRequirements, HostRequirements

_ORIGIN = "the engine"


def run(context: BuildContext) -> list[Contribution]:
    server = context.locked.engine_requirements.vllm_server
    if server:
        result = _vllm(context, server)
    elif context.recipe.engine_name == "llama.cpp":
        result = _llama_cpp(context)
    else:  # llama-cpp-python is a wheel, which the Python step has added
        result = Contribution(requirements=_requirements(context, None))
    if result.requirements.gpu:
        result.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # so that cards have the numbers that nvidia-smi shows
        if cards := context.target.known.gpus:
            result.contents["target_gpus"] = len(cards)
    return [result]


def _vllm(context: BuildContext, server: vllm.ServerSetup) -> Contribution:
    assert context.locked.vllm_build, "the lock pins vLLM for this engine"
    build, asked, found = context.locked.vllm_build, server.spec.quantization, server.model.metadata
    files = {
        match[1]: Path(str(member.source))
        for path, member in context.release.files.members.items()
        if member.type == "file" and (match := re.fullmatch(vllm.PACKAGE_FILE, path))
    }
    if asked and (methods := vllm.quantization_methods(files)) and asked not in methods:
        problem = f"vLLM {build.version} has no method {asked}; {nearest(asked, methods)}"
        raise context.source.error([(("engine", "quantization"), problem)])
    if found.tools and not (found.tool_parser or server.has_argument("tool-call-parser")):
        say(
            f"warning: the format of {server.model.model.name}'s tool calls is not known, so vLLM will refuse requests "
            "with tools. To allow them, add --tool-call-parser=NAME to engine.arguments."
        )
    gpu_code = vllm_kernels.compiled_code(server, build.cuda, files)
    result = Contribution(
        requirements=_requirements(context, gpu_code), never_loaded=vllm.NEVER_LOADED, start=(vllm.SCRIPT,)
    )
    if not context.recipe.start:
        result.validate = (vllm.CHECK_SCRIPT,)
    result.files.add_bytes(vllm.CHECK_SCRIPT, vllm.check_script(server.spec), _ORIGIN, executable=True)
    script = server.script(context.target.arch, _vocabulary_folder(context) if found.family == "gpt_oss" else None)
    result.files.add_bytes(vllm.SCRIPT, script, _ORIGIN, executable=True)
    return result


def _vocabulary_folder(context: BuildContext) -> str | None:
    for path, member in context.release.files.members.items():
        if member.type == "file" and posixpath.basename(path) == vllm.HARMONY_VOCABULARY:
            if file_sha256(Path(str(member.source))) != vllm.HARMONY_SHA256:
                problem = f"vLLM would refuse {path}, because its SHA-256 is not {vllm.HARMONY_SHA256}"
                raise context.source.error([(("files",), problem)], "Download it again, and keep its line endings.")
            return posixpath.dirname(path)
    return None


def _llama_cpp(context: BuildContext) -> Contribution:
    engine, target, gpu_code = context.locked.shipped_llama_cpp(), context.target, None
    largest_model = max((record["bytes"] for record in context.release.model_checks.values()), default=0)
    files = engine.files(*llama_cpp.kernel_levels(target.kernels, largest_model))
    packages = toolchain.cxx_runtime_packages(engine.compiler)
    if target.cuda:
        toolkit = context.locked.pins.environments["cuda"]
        backend, *libraries = engine.cuda_files(toolkit, cuda.planned_code(target))
        files += [backend, *libraries]
        gpu_code = cuda.compiled_code(target.cuda, [backend])
        packages += [package for package in toolkit.packages if package.name in cuda.SHIPPED]
    program = Component("program", "llama.cpp", engine.pinned.version, "MIT", engine.pinned.sha256)
    components = [program, *(package.component for package in packages)]
    result = Contribution(components=components, requirements=_requirements(context, gpu_code), advisers=[_advise])
    for path in files:
        result.files.add_file(f"engine/{path.name}", path, _ORIGIN, public=True)
    return result


def _advise(output: str) -> str | None:
    if "invalid split file name" not in output:
        return None
    return 'For a split GGUF, models/NAME.gguf is a link. Give llama.cpp its target: "$(readlink -f models/NAME.gguf)".'


def _requirements(context: BuildContext, gpu_code: GpuRequirements | None) -> HostRequirements:
    records = context.release.model_checks
    variants = {name: ModelVariant(record["quantization"], record["bytes"]) for name, record in records.items()}
    return context.locked.engine_requirements.for_variants(variants, gpu_code)
