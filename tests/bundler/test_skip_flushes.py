"""The rehearsal's throwaway install is not flushed."""

import subprocess
import sys

from sealift.rehearsal.seccomp_filter import skip_flushes

# Each of these calls fails if it reaches the kernel.
BAD_FLUSHES = """
import os
from sealift_runtime import disk, linux
pipe = os.pipe()[1]
os.fsync(pipe), disk.start_writeback(pipe, 0, 1), linux.syncfs(-1)
"""


def test_each_way_in_which_the_runtime_flushes_is_skipped():
    command = [sys.executable, "-c", BAD_FLUSHES]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 1
    subprocess.run(command, preexec_fn=skip_flushes, check=True)
