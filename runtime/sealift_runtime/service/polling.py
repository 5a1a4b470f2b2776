"""Wait for something that gives no signal: look often at first, and less often when it takes long."""

import time
from collections.abc import Callable


def interval(elapsed: float) -> float:
    """Seconds until the next look, after waiting for `elapsed` seconds."""
    return min(0.005 + elapsed / 50, 0.1)


def wait(is_done: Callable[[], bool], seconds: float) -> bool:
    """Whether it was done in time."""
    began = time.monotonic()
    while not is_done():
        if (elapsed := time.monotonic() - began) > seconds:
            return False
        time.sleep(interval(elapsed))
    return True
