"""Refuse a build that cannot succeed, before the long downloads and compiles. This step adds nothing to the release."""

from sealift.preflight import target_checks
from sealift.steps.base import BuildContext, Contribution


def run(context: BuildContext) -> list[Contribution]:
    context.release.files.require_shippable()
    locked = context.locked
    estimated = locked.engine_requirements.estimate(locked.auto_quantizations[0])
    target_checks.require_fit(estimated, context.target)
    locked.model_pipeline.verify_sources()
    if any(model.quantize for model in context.recipe.models):
        locked.llama_cpp().start_compiling()  # it runs while the next steps download and convert
    if context.recipe.engine_name == "llama.cpp":
        locked.shipped_llama_cpp().start_compiling()
    return []
