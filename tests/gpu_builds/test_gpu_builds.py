"""GPU releases built from the real toolkit and the real wheels, with no card. `make gpu-builds` runs these."""

import json
import re

import pytest

from sealift import conda, toolchain
from sealift.cache import Cache
from sealift.engines import cuda
from sealift.recipe.targets import Target
from sealift_runtime.disk import remove_tree
from support import run, runtime, write

pytestmark = pytest.mark.slow

SMALL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
WITH_NO_CARD = "--despite", "gpu"


@pytest.fixture(scope="module")
def toolkit():
    cache = Cache()
    return toolchain.environment(cache, conda.solve_once(cache, cuda.request(Target("gpu", cuda="12.4"))))


@pytest.fixture(autouse=True)
def no_gigabytes_are_left(project):
    yield
    remove_tree(project.folder)


def by_cuobjdump(path, toolkit):
    """The native targets, and the PTX ones."""
    listings = (run("cuobjdump", option, path, env=toolkit, code=None).stdout for option in ("-lelf", "-lptx"))
    return [{f"{a}.{b}{c}" for a, b, c in re.findall(r"\bsm_(\d+)(\d)([af]?)\.", listing)} for listing in listings]


def test_every_kind_of_target_is_read_as_cuobjdump_reads_it(tmp_path, toolkit):
    source = write(tmp_path / "k.cu", "__global__ void k(int *x) { *x = 1; }")
    codes = [("70", "sm_70"), ("86", "sm_86"), ("90a", "sm_90a"), ("80", "compute_80"), ("90a", "compute_90a")]
    options = [f"-gencode=arch=compute_{arch},code={code}" for arch, code in codes]
    run("nvcc", "-shared", "-Xcompiler=-fPIC", "-cudart=none", *options, source, "-o", tmp_path / "k.so", env=toolkit)
    found = cuda.compiled_code("12.4", [tmp_path / "k.so"])
    assert (found.native, found.ptx) == (("7.0", "8.6", "9.0a"), ("8.0", "9.0a"))
    assert [set(found.native), set(found.ptx)] == by_cuobjdump(tmp_path / "k.so", toolkit)


def test_a_cuda_engine_compiles_and_its_recorded_targets_are_cuobjdumps(project, toolkit):
    models = f"models: [{{name: chat, source: '{SMALL}', quantize: Q4_K_M}}]"
    target = "target: {base: centos7, cpu: x86-64-v3, cuda: 12.4, gpus: T4}"
    project.describe(f"{target}\nagent: true\nengine: llama.cpp\n{models}", start="[]")
    write(project.folder / "config.yaml", "model_path: models/chat.gguf")
    built = project.build().json
    assert (built["rehearsal"]["status"], built["rehearsal"]["gpu"]) == ("passed", "not used")
    runtime("install", project.bundle, "--root", project.root, "--trust", project.key.public, *WITH_NO_CARD)
    engine, gpu = project.current / "engine", built["host"]["gpu"]
    assert [set(gpu["native"]), set(gpu["ptx"])] == by_cuobjdump(engine / "libggml-cuda.so", toolkit) == [{"7.5"}] * 2
    loaded = dict(re.findall(r"(libcu\S+) => (.*?)(?: \(|$)", run("ldd", engine / "libggml-cuda.so").stdout, re.M))
    assert {name for name, path in loaded.items() if path.startswith(str(engine))} == set(loaded) - {"libcuda.so.1"}


@pytest.mark.parametrize(
    "target", ["{base: rhel9, cuda: 13.0, python: 3.12}", "{base: ubuntu22.04, cuda: 12.8, python: 3.12}"]
)
def test_the_real_vllm_is_vendored_and_takes_the_recipes_settings(project, toolkit, target):
    engine = "engine: {name: vllm, context: 2048, dtype: float16, sequences: 8, memory_share: 0.85}"
    project.describe(f"target: {target}\n{engine}\nmodels: [{{name: chat, source: '{SMALL}'}}]", start="[]")
    gpu = project.build().json["host"]["gpu"]
    runtime("install", project.bundle, "--root", project.root, "--trust", project.key.public, *WITH_NO_CARD)
    project.bundle.unlink()
    listed = [by_cuobjdump(path, toolkit) for path in project.current.glob("env/lib/python3.12/*/vllm/_C*.so")]
    only_ptx = {n.rstrip("af") for native, _ in listed for n in native} - {n.rstrip("af") for n in gpu["native"]}
    assert "8.0" in gpu["native"] and "9.0" in gpu["partly_ptx"] and only_ptx == {"12.0"}  # for FlashAttention 2

    words = re.search(r"vllm serve (.*) \"", (project.current / "engine/serve").read_text())[1].split()
    parse = """if True:
        import json, sys, vllm.platforms, vllm.platforms.cpu
        vllm.platforms.current_platform = vllm.platforms.cpu.CpuPlatform()  # or the parser asks for a card
        from vllm.entrypoints.cli.serve import ServeSubcommand
        from vllm.utils.argparse_utils import FlexibleArgumentParser
        parser = FlexibleArgumentParser()
        ServeSubcommand().subparser_init(parser.add_subparsers())
        found = parser.parse_args(["serve", *sys.argv[1:]])
        print(json.dumps([found.max_model_len, found.dtype, found.max_num_seqs, found.gpu_memory_utilization]))
    """
    python = project.current / "env/bin/python3", "-I", "-B"
    parsed = run("unshare", "-rn", *python, "-c", parse, *words, cwd=project.current, env={"HOME": str(project.folder)})
    assert json.loads(parsed.stdout.splitlines()[-1]) == [2048, "float16", 8, 0.85]
