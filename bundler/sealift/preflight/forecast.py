"""The verdicts that a build would get, worked out with no weights downloaded and nothing compiled."""

from collections.abc import Iterator
from typing import Any

from sealift.cache import Cache
from sealift.engines import vllm
from sealift.lock import Lock
from sealift.models import catalog, hub_source, url_source
from sealift.models.quality import QualityGate
from sealift.preflight import target_checks
from sealift.preflight.package_sizes import PackageSizes
from sealift.preflight.requirements import AUTO_TYPES, EngineRequirements
from sealift.recipe.reader import RecipeFile
from sealift.recipe.targets import Target
from sealift.steps import files
from sealift_runtime.errors import UsageError
from sealift_runtime.format.documents import HostRequirements
from sealift_runtime.preflight import matrix
from sealift_runtime.preflight.checks import DiskRequirements
from sealift_runtime.preflight.host import CPU_FLAGS, Card, Host, version_tuple
from sealift_runtime.preflight.verdict import FIT, UNFIT, UNKNOWN, Verdict, overall

# Estimates for what has not been built yet. A build counts the real files.
_PYTHON_BYTES, _AGENT_BYTES, _CUDA_BYTES = 150_000_000, 200_000_000, 700_000_000
_ENGINE_BYTES = {"llama.cpp": 60_000_000, "vllm": 10_000_000_000}
_CARD_COUNTS = (1, 2, 4, 8)
_FIRST_WITH_VLLM_PTX = (9, 0)
_GPU_SUBJECTS = ("gpu", "driver", "vram", "rule")


class Forecast:
    def __init__(self, source: RecipeFile, target: Target, cache: Cache) -> None:
        self._source, self._target, recipe = source, target, source.recipe
        lock = Lock(source, target, cache)
        locked = lock.peek()
        sizes = PackageSizes.of(lock, locked.pins)
        is_locked = lock.is_python_locked(locked.pins) and "env" in locked.pins.environments and not sizes.unknown
        self._package_bytes = sizes.unpacked if is_locked else None
        vllm_build = vllm.locked_build(locked.packages) if recipe.engine_name == "vllm" else None
        on_the_hub = {model.source for model in recipe.models if model.source.startswith("hf:")}
        pins = {name: locked.pins.models.get(name) or hub_source.pin(cache, name) for name in on_the_hub}
        self._archives = [m for m in recipe.models if m.source.startswith("http") and url_source.is_archive(m.source)]
        models = [model for model in recipe.models if model not in self._archives]
        self._engine = EngineRequirements(source, target, catalog.gather(source, cache, pins, models), vllm_build)
        for model in models:
            if model.quantize:
                QualityGate(source, model)  # validates its text and its cases
        own_files = files.collect(source, [cache.root]).files
        own_files.require_shippable()
        self._file_sizes = [member.size or 1 for member in own_files.members.values()]

    def for_host(self, host: Host | None) -> dict[str, Any]:
        """For the target itself, unless another host is given."""
        target_host = target_checks.host_of(self._target)
        sized_for = target_host if target_host.memory or target_host.gpus else host or target_host
        auto_type = self._engine.quantizations_that_fit(sized_for)[0]
        variants, requirements = self._engine.expected_variants(auto_type), self._requirements(auto_type)
        sizes = [*self._file_sizes, *(variant.bytes for variant in variants.values()), *self._unbuilt_sizes()]
        found = self._verdicts(requirements, host or target_host, DiskRequirements.of(sizes))
        if self._package_bytes is None and self._has_own_packages():
            found = [
                _without_packages(each) if (each.subject, each.verdict) == ("disk", FIT) else each for each in found
            ]
        found += self._unknowns()
        return {
            "target": self._target.name,
            "verdict": overall(found),
            "verdicts": [each._asdict() for each in found],
            "needs": requirements.to_json(),
            "models": {
                entry.model.name: variants[entry.model.name]._asdict() | {"tools": entry.metadata.tools}
                for entry in self._engine.entries
            },
        }

    def for_known_gpus(self, host: Host | None) -> dict[str, Any]:
        """One row for each card in the matrix. The driver is the host's, or else the one that the toolkit came with."""
        if not self._target.cuda:
            raise UsageError(f"--matrix is for GPU builds, and the target {self._target.name} has no `cuda`")
        target_host, known = target_checks.host_of(self._target), matrix.load(self._source.site_matrix or {})
        auto_type = self._engine.quantizations_that_fit(target_host)[0] if target_host.gpus else AUTO_TYPES[0]
        requirements = self._requirements(auto_type)
        assert requirements.gpu
        toolkit = known.toolkit(requirements.gpu.cuda)
        driver = (host or target_host).driver or (toolkit.driver if toolkit else None)
        base = target_host._replace(driver=driver, gpu_fault=None)
        rows = [
            {"card": f"{model.name} {gigabytes}GB", "capability": model.capability}
            | self._fewest_cards(requirements, base, Card(model.name, model.capability, gigabytes * 10**9))
            for model in known.cards
            for gigabytes in model.memory
        ]
        return {"target": self._target.name, "driver": driver, "cards": rows}

    def _fewest_cards(self, requirements: HostRequirements, host: Host, card: Card) -> dict[str, Any]:
        """The verdict for the smallest number of this card that holds the model."""
        assert requirements.gpu
        for count in [requirements.gpu.cards] if requirements.gpu.cards else _CARD_COUNTS:
            found = self._verdicts(requirements, host._replace(gpus=(card,) * count))
            if not any(each.subject == "vram" and each.verdict == UNFIT for each in found):
                break
        found = [*(each for each in found if each.subject in _GPU_SUBJECTS), *self._unknowns()]
        notes = [str(each) for each in found if each.verdict != FIT or each.warning]
        return {"count": count, "verdict": overall(found), "notes": notes}

    def _verdicts(self, needs: HostRequirements, host: Host, space: DiskRequirements | None = None) -> list[Verdict]:
        """Only vLLM's wheel shows which toolkit wrote its PTX, so until a build reads it, any of them may have."""
        found = target_checks.verdicts(needs, host, space)
        if not (self._engine.vllm_server and needs.gpu and host.driver):
            return found
        known, family = matrix.load(self._source.site_matrix or {}), version_tuple(needs.gpu.cuda)[0]
        drivers = [each.driver for each in known.toolkits if version_tuple(each.cuda)[0] == family]
        newest = max(drivers, key=version_tuple, default="0")
        cards = (card for card in host.gpus or () if version_tuple(card.capability or "0") >= _FIRST_WITH_VLLM_PTX)
        if version_tuple(host.driver) >= version_tuple(newest) or not (card := next(cards, None)):
            return found
        finding = f"some of vLLM's kernels are only PTX for {card.name}, and may need driver {newest}"
        doubt = Verdict("driver", UNKNOWN, f"{finding}, host has {host.driver}", "a build reads this from the wheel")
        return [doubt if (each.subject, each.verdict) == ("driver", FIT) else each for each in found]

    def _requirements(self, auto_type: str) -> HostRequirements:
        target, requirements = self._target, self._engine.estimate(auto_type)
        if not target.applies_to(self._source.recipe):
            return requirements
        return requirements._replace(
            arch=target.arch, glibc=target.glibc, cpu_flags=CPU_FLAGS[target.cpu or "x86-64"], executes=True
        )

    def _unbuilt_sizes(self) -> Iterator[int]:
        recipe = self._source.recipe
        yield _PYTHON_BYTES if recipe.has_python else 0
        yield self._package_bytes or (_AGENT_BYTES if recipe.agent else 0)
        if not (recipe.engine_name == "vllm" and self._package_bytes):  # vLLM and its CUDA libraries are packages
            yield _ENGINE_BYTES.get(recipe.engine_name or "", 0)
            yield _CUDA_BYTES if self._target.cuda else 0

    def _has_own_packages(self) -> bool:
        recipe = self._source.recipe
        return bool(recipe.conda or (recipe.python and (recipe.python.requirements or recipe.python.environments)))

    def _unknowns(self) -> Iterator[Verdict]:
        if self._source.recipe.images:
            yield Verdict("disk", UNKNOWN, "the container images are not counted", "a build will count them")
        for model in self._archives:
            finding = f"{model.name} is an archive, so its size is not counted"
            yield Verdict("memory", UNKNOWN, finding, "a build will count it")


def _without_packages(disk: Verdict) -> Verdict:
    finding = f"{disk.finding}, but the Python and conda packages are not counted"
    return Verdict("disk", UNKNOWN, finding, "run `sealift lock` to find their sizes")
