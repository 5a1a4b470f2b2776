"""Build one recipe for one target: run the steps, check the result, pack and sign it, then rehearse it."""

import posixpath
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sealift import steps
from sealift.elf import audit
from sealift.pack import output, writer
from sealift.policy import licences, secrets
from sealift.preflight import target_checks
from sealift.sbom import documents as sbom
from sealift.sbom.components import Component
from sealift.service import commands
from sealift.steps.base import BuildContext, Contribution
from sealift_runtime.console import say
from sealift_runtime.errors import SealiftError
from sealift_runtime.format.documents import NOT_REHEARSED, HostRequirements, Release
from sealift_runtime.format.envelope import Envelope
from sealift_runtime.format.operation import PLAIN
from sealift_runtime.preflight.host import CPU_FLAGS

if TYPE_CHECKING:
    from sealift.rehearsal.runner import RehearsalRunner

Record = dict[str, Any]  # the result of one check, as it is signed into the bundle


class BuildResult(NamedTuple):
    packed: writer.PackResult
    requirements: HostRequirements
    checks: dict[str, Record]
    ignored_by_git: list[str]


def build(context: BuildContext, destination: Path, trust_roots: Sequence[Envelope], *, rehearse: bool) -> BuildResult:
    recipe, policy, release = context.recipe, context.recipe.policy, context.release
    assemble(context)

    checks: dict[str, Record] = {"models": release.model_checks}
    binaries, checks["audit"] = _audit_binaries(context)
    release.merge(binaries)
    declared = list(dict.fromkeys(release.components))
    checks["licences"] = licences.enforce(declared, policy.deny_licences, policy.licences)
    components = [each._replace(licence=policy.licences.get(each.name, each.licence)) for each in declared]
    checks["vulnerabilities"] = _scan_for_vulnerabilities(context, components)
    checks["secrets"] = secrets.record(release.files, policy.allow_private_keys, release.named_credentials)
    if images := [each.name for each in components if each.kind == "oci"]:
        checks["secrets"]["not_scanned"] = images
    release.files.add_bytes(sbom.SBOM_PATH, sbom.cyclonedx(recipe.name, recipe.version, components), "sealift")
    checks["fit"] = target_checks.check_release(recipe, context.target, release.requirements, release.files)
    rehearsal, checks["rehearsal"] = _plan_rehearsal(context, rehearse=rehearse)

    options = writer.PackOptions(
        release=lambda length, sha256: _release_document(context, components, length, sha256),
        signer=context.signer,
        checks=checks,
        fast=recipe.compression == "fast",
        allowed_keys=policy.allow_private_keys,
        passwords=release.passwords,
        chain=trust_roots,
        cache=context.cache,
        is_read_next=rehearsal is not None,
    )
    with (
        output.atomic_output(destination) as fd,
        rehearsal.run_afterwards(fd, context.signer.public_key) if rehearsal else nullcontext(),
    ):
        packed = writer.write(fd, release.files, options)
    return BuildResult(packed, release.requirements, checks, release.ignored_by_git)


def assemble(context: BuildContext) -> None:
    """Run the steps, and merge what they give into `context.release`."""
    context.release.requirements = HostRequirements(matrix=context.source.site_matrix)
    for step in steps.for_recipe(context.recipe):
        for contribution in step(context):
            context.release.merge(contribution)


def _audit_binaries(context: BuildContext) -> tuple[Contribution, Record]:
    """What the binaries need of a host, and the native libraries that wheels and the recipe's own files bring."""
    release, files, target = context.release, context.release.files, context.target
    starts = filter(None, [release.start, *(process.start for process in (release.operation or PLAIN).processes)])
    program = next(filter(None, (commands.file_in_release(start[0], files) for start in starts)), None)
    if not target.applies_to(context.recipe):
        requirements = audit.requirements_of(files, program) if program else HostRequirements()
        record: Record = {"status": "not run", "reason": "the recipe has no target"}
        return Contribution(requirements=requirements._replace(executes=bool(program))), record
    skip = context.recipe.policy.skip_audit + context.release.never_loaded
    result = audit.audit(files, target, skip, cache=context.cache)
    libraries = [
        Component("library", posixpath.basename(path), "", None, sha256, path)
        for path, sha256 in result.libraries.items()
    ]
    requirements = result.requirements._replace(
        cpu_flags=CPU_FLAGS[target.cpu or "x86-64"], executes=bool(program or result.binaries)
    )
    return Contribution(components=libraries, requirements=requirements), result.record()


def _scan_for_vulnerabilities(context: BuildContext, components: list[Component]) -> Record:
    if (policy := context.recipe.policy.vulnerabilities) is None:
        return {"status": "not scanned"}
    from sealift.policy import vulnerabilities

    return vulnerabilities.enforce(context.source, policy, components, context.cache)


def _plan_rehearsal(context: BuildContext, *, rehearse: bool) -> tuple["RehearsalRunner | None", Record]:
    recipe, settings = context.recipe, context.recipe.rehearsal
    if not (recipe.has_python or recipe.engine or recipe.conda or recipe.smoke or settings.ready or settings.required):
        return None, {"status": NOT_REHEARSED, "reason": "the recipe has no Python, engine or smoke steps"}
    reason = settings.skip or (None if rehearse else "built with --no-rehearsal")
    if reason is None:
        from sealift.rehearsal.runner import RehearsalRunner

        runner = RehearsalRunner(context)
        if (reason := runner.obstacle()) is None:
            return runner, runner.record()
    if settings.required:
        remedy = "Build on a host that can rehearse this release, or remove rehearsal.required from the recipe."
        raise SealiftError(f"the recipe requires a rehearsal, and none can run: {reason}", remedy=remedy)
    say(f"warning: not rehearsed: {reason}")
    return None, {"status": NOT_REHEARSED, "reason": reason}


def _release_document(context: BuildContext, components: list[Component], length: int, sha256: str) -> Release:
    """`length` and `sha256` are those of the file table."""
    recipe, target, release = context.recipe, context.target, context.release
    described = {"arch": target.arch, "glibc": target.glibc, "cpu": target.cpu} if target.applies_to(recipe) else None
    parameters = recipe.model_dump(include={"name", "version", "agent"})
    parameters |= {"conda": recipe.conda_packages, "engine": recipe.engine_name, "target": described}
    contents = {
        "target": described,
        "components": [each._asdict() for each in components if each.kind != "library"],
        "held_back": [],
        "provenance": sbom.provenance(sha256, parameters, components),
    }
    return Release(
        name=recipe.name,
        version=recipe.version,
        start=list(release.start),
        env=release.env | recipe.env,
        state_version=recipe.state_version,
        host=release.requirements,
        config=release.config,
        contents=contents | release.contents,
        table_length=length,
        table_sha256=sha256,
        operation=release.operation or PLAIN,
    )
