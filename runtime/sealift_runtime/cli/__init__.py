"""The `sealift-runtime` command. Each verb imports what it needs, so that none pays for another."""

from sealift_runtime.cli import releases, running, settings
from sealift_runtime.console import Commands


def main() -> None:
    commands = Commands.named("sealift-runtime", "Verify, install and run sealift bundles, with no network.")
    for group in (releases, running, settings):
        group.register(commands)
    commands.run()
