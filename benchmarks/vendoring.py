"""Lock and fetch the agent's dependencies from empty caches, against pip-compile and pip download."""

import argparse

from race import WORK, race
from sealift.python.own import agent_requirements


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requirements", nargs="*", help="default: the agent's")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    folder = WORK / "vendoring"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "requirements.in").write_text("\n".join(arguments.requirements or agent_requirements()))
    (folder / "recipe.yaml").write_text(
        "{name: bench, version: 1, target: rhel8, python: {requirements: requirements.in}, start: [python, -V]}"
    )
    enter = "cd vendoring; export XDG_CACHE_HOME=$PWD/cache SEALIFT_CACHE=; exec 2> log"
    pip_compile = "pip-compile -q --generate-hashes"
    rivals = {
        "sealift lock": f"{enter}; sealift lock .",
        "sealift build (lock to bundle)": f"{enter}; sealift build . --key k.key -o b.tar.gz --no-rehearsal",
        "pip-compile + pip download": f"{enter}; {pip_compile}; pip download -qr requirements.txt -d w",
    }
    reset = "cd vendoring; rm -rf cache w k.* *.lock *.toml requirements.txt; sealift keygen k --dir . --no-passphrase"
    race("Lock and vendor", rivals, arguments.rounds, lambda _: reset)


if __name__ == "__main__":
    main()
