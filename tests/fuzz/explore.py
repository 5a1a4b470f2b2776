"""Fuzz the parsers with atheris, under caps of 20 s an input and 1.5 GB. `make fuzz` runs this.

A fault does not end the search. For each place that raises, the first input is kept under build/fuzz.
"""

import argparse
import multiprocessing
import os
import random
import re
import sys
import time
import traceback
from pathlib import Path

import atheris

TESTS = Path(__file__).resolve().parent.parent
WORK = TESTS.parent / "build" / "fuzz"
sys.path.insert(0, str(TESTS))

with atheris.instrument_imports(include=["sealift", "sealift_runtime", "sealift_agent"]):
    from fuzz_targets import ODD_WORDS, WORD, scratch
    from fuzz_user_files import PARSERS


def mutate(data, most, seed):
    """Half the time a whole word, which bytes at random seldom hit on."""
    choose, words = random.Random(seed), list(re.finditer(WORD, data))
    if not words or choose.random() < 0.5:
        return atheris.Mutate(data, most)
    word = choose.choice(words)
    return (data[: word.start()] + choose.choice(ODD_WORDS) + data[word.end() :])[:most]


def explore(name, seconds):
    """In a process of its own, since atheris never returns. libFuzzer's output goes to build/fuzz/NAME.log."""
    attempt, examples = PARSERS[name]
    (corpus := WORK / name).mkdir(parents=True, exist_ok=True)
    for number, example in enumerate(examples):
        (corpus / f"example-{number}").write_bytes(example)
    os.dup2(os.open(f"{corpus}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    options = {"timeout": 20, "rss_limit_mb": 1536, "artifact_prefix": f"{corpus}-"}
    options["max_len"] = max(map(len, examples)) + 8192
    faults, inputs = set(), 0

    def one_input(data):
        nonlocal inputs
        inputs += 1
        try:
            attempt(data)
        except BaseException as error:  # a Rust library's panic is no Exception
            frames = traceback.extract_tb(error.__traceback__)
            ours = [
                each for each in frames if "site-packages" not in each.filename and str(TESTS.parent) in each.filename
            ]
            if (place := f"{Path(ours[-1].filename).name}:{ours[-1].lineno} {type(error).__name__}") not in faults:
                faults.add(place)
                (kept := WORK / f"{name}-fault-{len(faults)}").write_bytes(data)
                print(f"  {place}: {str(error)!a:.100}, on {kept.name}", flush=True)
        if time.process_time() > seconds:
            print(f"  {inputs} inputs, {len(faults)} faults", flush=True)
            os._exit(bool(faults))

    words = [f"-{key}={value}" for key, value in options.items()]
    atheris.Setup([__file__, str(corpus), *words], one_input, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PARSERS), help=f"default: {', '.join(PARSERS)}")
    parser.add_argument("--seconds", type=float, default=30, help="of processor time, for each parser")
    arguments, failed = parser.parse_args(), []
    scratch()  # made here, so that it is removed at the end
    for name in arguments.names:
        print(name, flush=True)
        process = multiprocessing.get_context("fork").Process(target=explore, args=(name, arguments.seconds))
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    sys.exit(f"Faults in {', '.join(failed)}. The inputs and logs are in {WORK}." if failed else None)


if __name__ == "__main__":
    main()
