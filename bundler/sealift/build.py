"""One recipe and one target become one signed bundle. Heavy parts are imported only if the recipe has them."""

import posixpath
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sealift import start_command
from sealift.audit import judge
from sealift.cache import Cache, file_sha256
from sealift.keys import Signer
from sealift.pack import output, writer
from sealift.pack.payload import Payload
from sealift.python import layout
from sealift.recipe.reader import RecipeFile
from sealift.recipe.targets import CPU_FLAGS, DEFAULT, Target
from sealift.review import documents as review
from sealift.review.components import Component
from sealift_runtime.console import say
from sealift_runtime.format import documents

if TYPE_CHECKING:
    from sealift.rehearsal.director import Director

_NEVER_SHIPPED = [".git"]  # history holds what was deleted, and remotes can hold passwords


class Job(NamedTuple):
    source: RecipeFile
    target: Target
    cache: Cache
    signer: Signer
    destination: Path
    outputs: list[Path]  # of every target, so that no bundle ends up inside another
    rehearse: bool = True


class Built(NamedTuple):
    packed: writer.Packed
    needs: documents.Needs
    checks: dict[str, Any]


def build(job: Job) -> Built:
    source, recipe, target = job.source, job.source.recipe, job.target
    payload = Payload(never=[job.cache.root, *job.outputs])
    config = _add_own_files(source, payload)

    components: list[Component] = []
    held_back: list[str] = []
    passwords: list[bytes] = []
    if recipe.has_lock:
        from sealift.vendor import Vendor

        payload.sorted_members()  # the recipe's own mistakes come before any long step
        vendor = Vendor(source, target, job.cache, payload)
        vendor.add_all()
        components, held_back, passwords = vendor.components, vendor.held_back, vendor.passwords

    start = start_command.resolve(source, payload, recipe.start or _agent_command(config))
    if recipe.has_python:
        hook = f"{layout.PREFIX}/{layout.site_packages(target.python)}/sealift-release.pth"
        payload.add_bytes(hook, start_command.import_paths(start, payload), "sealift")

    needs, libraries = _audit(job, payload, start)
    stated = recipe.policy.licences
    components = [c._replace(licence=stated.get(c.name, c.licence)) for c in dict.fromkeys(components + libraries)]
    checks = {"vulnerabilities": _enforce_policy(job, components)}
    payload.add_bytes(review.SBOM_PATH, review.sbom(recipe.name, recipe.version, components), "sealift")
    director, checks["rehearsal"] = _plan_rehearsal(job, needs, payload)

    described = {"arch": target.arch, "glibc": target.glibc, "cpu": target.cpu} if _has_target(job) else None
    parameters = recipe.model_dump(include={"name", "version", "conda", "agent", "engine"}) | {"target": described}

    def release(table_length: int, table_sha256: str) -> documents.Release:
        contents = {
            "target": described,
            "components": [c._asdict() for c in components if c.kind != "library"],
            "held_back": held_back,
            "provenance": review.provenance(table_sha256, parameters, components),
        }
        return documents.Release(
            recipe.name, recipe.version, start, recipe.env, recipe.state_version, needs, config, contents,
            table_length, table_sha256,
        )  # fmt: skip

    fast = recipe.compression == "fast"
    order = writer.Order(release, job.signer, checks, fast, recipe.policy.allow_private_keys, passwords)
    with output.unnamed_until_done(job.destination) as fd:
        packed = writer.write(fd, payload, order)
        if director:
            director.rehearse(fd, job.signer.public_key)
    return Built(packed, needs, checks)


def _add_own_files(source: RecipeFile, payload: Payload) -> documents.Config | None:
    config = None
    config_file = source.locate(source.recipe.config) if source.recipe.config else None
    for index, item in enumerate(source.recipe.files):
        path, origin = source.locate(item.source), f"{source.path.name}:{source.lines[('files', index)]}"
        dest = item.dest or (path.name if posixpath.normpath(item.source) != "." else ".")
        if path.is_dir():
            payload.add_tree(posixpath.normpath(dest), path, origin, exclude=_NEVER_SHIPPED + item.exclude)
        else:
            inside = dest.endswith("/") or posixpath.normpath(dest) == "."
            payload.add_file(posixpath.normpath(f"{dest}/{path.name}" if inside else dest), path, origin)
    if config_file:
        if config_file.stat().st_size > documents.MAX_CONFIG:
            raise source.error([(("config",), f"{config_file} is over {documents.MAX_CONFIG} bytes")])
        content = config_file.read_bytes()
        config = documents.Config.of(config_file.name, content)
        payload.add_bytes(config.path, content, "`config`")
        payload.add_bytes(f"{config.path}.md5", f"{config.md5}  {config.path}\n".encode(), "`config`")
    return config


def _agent_command(config: documents.Config | None) -> list[str]:
    assert config, "the recipe's reader refuses an agent with neither a config nor a start command"
    return ["sealift-agent", "serve", "--config", config.path]


def _has_target(job: Job) -> bool:
    recipe = job.source.recipe
    return job.target != DEFAULT or recipe.has_python or bool(recipe.conda or recipe.engine)


def _audit(job: Job, payload: Payload, start: list[str]) -> tuple[documents.Needs, list[Component]]:
    """The release's host needs, and the native libraries that wheels and the recipe's own files bring."""
    if not _has_target(job):
        program = None if start[0].startswith("/") else payload.resolve(start[0])
        return judge.needs_of_program(payload, program) if program else documents.Needs(), []
    needs, binaries = judge.audit(payload, job.target, job.source.recipe.policy.skip_audit)
    libraries = [
        Component("library", posixpath.basename(path), "", None, file_sha256(Path(str(member.source))), path)
        for path in binaries
        if posixpath.basename(path).startswith("lib") and (member := payload.members[path]).origin != "conda-forge"
    ]
    return needs._replace(cpu_flags=CPU_FLAGS[job.target.cpu or "x86-64"]), libraries


def _enforce_policy(job: Job, components: list[Component]) -> dict[str, Any]:
    policy = job.source.recipe.policy
    if policy.deny_licences:
        from sealift.review import licences

        licences.enforce(components, policy.deny_licences)
    if policy.vulnerabilities is None:
        return {"status": "not scanned"}
    from sealift.review import vulnerabilities

    return vulnerabilities.enforce(job.source, policy.vulnerabilities, components, job.cache)


def _plan_rehearsal(job: Job, needs: documents.Needs, payload: Payload) -> tuple["Director | None", dict[str, Any]]:
    recipe = job.source.recipe
    if not (recipe.has_python or recipe.engine or recipe.conda or recipe.smoke or recipe.rehearsal.ready):
        return None, {"status": "not rehearsed", "reason": "the recipe has no Python, engine or smoke steps"}
    reason = recipe.rehearsal.skip or (None if job.rehearse else "built with --no-rehearsal")
    if reason is None:
        from sealift.rehearsal.director import Director

        director = Director(job.source, job.target, needs, payload, job.cache)
        if (reason := director.obstacle()) is None:
            return director, director.record()
    say(f"not rehearsed: {reason}")
    return None, {"status": "not rehearsed", "reason": reason}
