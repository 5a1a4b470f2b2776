"""Look for time that grows faster than the input, which the short inputs of explore.py cannot show.

Each symbol, word and line of each parser's examples is repeated in its place. `make fuzz` runs this.
"""

import argparse
import gc
import itertools
import logging
import re
import signal
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from fuzz_user_files import PARSERS

SIZE = 8000  # bytes, and then four times as many
NOTICEABLE, MOST = 0.03, 3  # seconds
WORST_GROWTH = 9  # 4 is linear, and 16 quadratic
PARTS = (rb"(?s)[^\w\x80-\xff]|[\x80-\xff]{3}", rb"\w+\W?", rb"<[^<>]*>|.*\n")


class TooSlow(BaseException):
    pass


def stop(*_):
    raise TooSlow


def seconds_for(attempt, example, part, size):
    began = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, MOST)
    try:
        attempt(example[: part.start()] + part[0] * (size // len(part[0])) + example[part.end() :])
    except TooSlow:
        pass
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - began


def faults(attempt, example):
    """A part is tried once after each different byte."""
    found = (part for pattern in PARTS for part in re.finditer(pattern, example))
    for part in {(example[each.start() - 1], each[0]): each for each in found}.values():
        where = f"{part[0][:40]} after {example[: part.start()][-20:]}"
        try:
            if (short := seconds_for(attempt, example, part, SIZE)) < NOTICEABLE:
                continue
            if (long := seconds_for(attempt, example, part, 4 * SIZE)) > min(WORST_GROWTH * short, 0.9 * MOST):
                yield f"{where}: {short:.2f} s, and {long:.2f} s for four times as much"
        except Exception as error:
            yield f"{where}: {error!a:.100}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PARSERS), help=f"default: {', '.join(PARSERS)}")
    signal.signal(signal.SIGPROF, stop)
    gc.freeze()  # or one collection of all the libraries' objects would look like growth
    logging.disable()
    has_failed = False
    for name in parser.parse_args().names:
        attempt, examples = PARSERS[name]
        found = (
            fault for each in examples if len(each) < 1000 and b"\0" not in each for fault in faults(attempt, each)
        )
        for fault in itertools.islice(found, 4):
            print(f"{name}: {fault}", flush=True)
            has_failed = True
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
