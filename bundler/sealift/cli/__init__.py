"""The `sealift` command. Each verb imports what it needs, so that none pays for another."""

from sealift.cli import building, crossing, fleet, reviewing, trusting
from sealift_runtime.console import Commands


def main() -> None:
    commands = Commands.named("sealift", "Turn one recipe into one signed tar.gz for a host with no network.")
    for group in (building, reviewing, crossing, trusting, fleet):
        group.register(commands)
    commands.run()
