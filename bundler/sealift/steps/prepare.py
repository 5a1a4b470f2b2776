"""The recipe's `prepare` commands: they run with the network, and the release gets the files that they download."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sealift.cache import file_sha256
from sealift.prepare import pins, shipped, trial
from sealift.recipe.keys.staging import Smoke
from sealift.rehearsal import plan
from sealift.rehearsal.script import script_for
from sealift.service import commands
from sealift.steps.base import BuildContext, Contribution
from sealift_runtime.errors import SealiftError

_LEAST_TIMEOUT = 3600  # seconds for each command


def run(context: BuildContext) -> list[Contribution]:
    source, release, steps = context.source, context.release, context.recipe.prepare
    resolved = [commands.resolve(source, release.files, step.run, ("prepare", n)) for n, step in enumerate(steps)]
    exclude = [pattern for step in steps for pattern in step.exclude]

    @contextmanager
    def fetch(_: pins.Digests | None) -> Iterator[trial.Files]:
        rehearsed = script_for(source, release)
        script = plan.Script(
            has_program=False,
            is_online=True,
            steps=[Smoke(run=command) for command in resolved],
            step_title="the command",
            timeout=max(rehearsed.timeout, _LEAST_TIMEOUT),
            values=rehearsed.values,
            secret_keys=rehearsed.secret_keys,
        )
        with trial.of_release(context, exclude) as sandbox:
            if (outcome := sandbox.run(script)).failure:
                remedy = "Correct the command, or check this host's network and HTTPS_PROXY."
                raise SealiftError(f"`prepare` failed: {outcome.failure}", outcome.details, remedy=remedy)
            files = sandbox.new_files()
            shipped.warn_about_losses("prepare", files, sandbox.temporary_files())
            yield files

    named = filter(None, (commands.file_in_release(word, release.files) for step in steps for word in step.run[1:]))
    programs = filter(None, (commands.file_in_release(step.run[0], release.files) for step in steps))
    scripts = [release.files.members[path].source for path in (*programs, *named)]
    contents = [file_sha256(Path(script)) for script in scripts if isinstance(script, str)]
    inputs = [[step.run for step in steps], exclude, contents, shipped.environment_of(context)]
    licences = [step.licence for step in steps]
    return [shipped.contribution(context, "prepare", pins.get_or_fetch(context, "prepare", inputs, fetch), licences)]
