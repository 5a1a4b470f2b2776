"""A wheel's commands behave as they do after `pip install`."""

import pytest

from wheels import wheel

pytestmark = pytest.mark.slow

WORKERS = """
    import multiprocessing

    def main():
        worker = multiprocessing.get_context("spawn").Process(target=print, args=["from the worker"])
        worker.start()
        worker.join()
        return worker.exitcode
"""


def test_a_command_can_spawn_workers(project):
    files = {"workers.py": WORKERS, "workers-1.0.dist-info/entry_points.txt": "[console_scripts]\nwork = workers:main"}
    wheel(project.folder / "wheels", "workers", files=files)
    python = "python: {requirements: [workers], find_links: [wheels], no_index: true}"
    project.describe(python, start="[work]")
    assert project.deliver("--no-rehearsal") == "from the worker\n"
