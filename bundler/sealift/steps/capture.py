"""The recipe's `capture`: the application and its smoke steps run with the network, and what they download is shipped.

An application also writes logs, databases and secrets, which must not be shipped. So a file counts as a download only
if two runs with the network give the same bytes, and a run without the network does not.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sealift.prepare import pins, shipped, trial
from sealift.rehearsal.runner import RehearsalRunner
from sealift.rehearsal.script import script_for
from sealift.steps.base import BuildContext, Contribution
from sealift_runtime.console import say
from sealift_runtime.errors import SealiftError

_EVERYWHERE = ["*", "0.0.0.0/0", "::/0"]


def run(context: BuildContext) -> list[Contribution]:
    recipe = context.recipe
    assert recipe.capture, "the step runs only for this key"
    exclude, script = recipe.capture.exclude, script_for(context.source, context.release)

    def run_online(sandbox: trial.Trial) -> trial.Files:
        if (outcome := sandbox.run(script.model_copy(update={"is_online": True}))).failure:
            remedy = "Correct the application, or check this host's network, HTTPS_PROXY and that its ports are free."
            raise SealiftError(f"`capture` failed: {outcome.failure}", outcome.details, remedy=remedy)
        return sandbox.new_files()

    def find_downloads(sandbox: trial.Trial) -> trial.Files:
        sandbox.run(script.model_copy(update={"allow": _EVERYWHERE}))  # it is expected to fail
        offline, temporary = pins.digests_of(sandbox.new_files()), sandbox.temporary_files()
        first = pins.digests_of(run_online(sandbox))
        temporary = sorted(set(sandbox.temporary_files()) - set(temporary))
        second = pins.digests_of(files := run_online(sandbox))
        kept = {name: files[name] for name, found in second.items() if first.get(name) == found != offline.get(name)}
        if unstable := sorted(name for name, found in second.items() if first.get(name) != found):
            say(f"left out because they differ on each run: {shipped.listed(unstable)}")
        shipped.warn_about_losses("capture", kept, [name for name in sandbox.temporary_files() if name in temporary])
        return kept

    @contextmanager
    def fetch(pinned: pins.Digests | None) -> Iterator[trial.Files]:
        if obstacle := RehearsalRunner(context).obstacle():
            remedy = "Build on another host, or name the downloads under `prepare`, `models` or `files`."
            raise SealiftError(f"`capture` needs a rehearsal, and none can run: {obstacle}", remedy=remedy)
        with trial.of_release(context, exclude) as sandbox:
            if pinned is None:
                yield find_downloads(sandbox)
            else:
                yield {name: path for name, path in run_online(sandbox).items() if name in pinned}

    inputs = [[step.model_dump() for step in recipe.smoke], exclude, shipped.environment_of(context)]
    pinned = pins.get_or_fetch(context, "capture", inputs, fetch, again=context.recapture)
    return [shipped.contribution(context, "capture", pinned, [recipe.capture.licence])]
