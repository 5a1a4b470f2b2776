"""The reader's process. For each file, it takes a line `[name, size]` and the content, and answers in lines of JSON:

`{}` for progress, `{"passage": ...}`, `{"problem": [code, cause]}` for an unread part, and last `{"end": problem}`.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

from sealift_agent.knowledge import problems
from sealift_agent.knowledge.problems import UnreadableError
from sealift_agent.knowledge.readers import formats
from sealift_agent.knowledge.readers.blocks import Heading, PageDone, Paragraph, clean
from sealift_agent.knowledge.readers.passages import passages
from sealift_agent.knowledge.terms import hashed_terms


def _send(**message: object) -> None:
    print(json.dumps(message), flush=True)


def _text_blocks(name: str, content: bytes) -> Iterator[Heading | Paragraph]:
    for block in formats.read(name, content):
        if isinstance(block, PageDone):
            _send()
        elif isinstance(block, UnreadableError):
            _send(problem=[block.code, block.cause])
        else:
            yield block


def _read(name: str, content: bytes) -> UnreadableError | None:
    try:
        for passage in passages(_text_blocks(name, content)):
            terms = hashed_terms(f"{PurePosixPath(name).stem}\n{passage.heading}\n{passage.text}")
            _send(passage=passage._asdict() | {"terms": terms})
    except UnreadableError as error:
        return error
    except MemoryError:
        return problems.too_large("the reader's memory")
    except Exception as error:  # each library has its own errors for a damaged file
        cause = clean(str(error))[:200] or type(error).__name__
        return UnreadableError("damaged", f"The file is damaged ({cause}). Open it and save it again.")
    return None


def main() -> None:
    sys.setrecursionlimit(10_000)  # for lists and tables inside each other
    while line := sys.stdin.buffer.readline():
        name, size = json.loads(line)
        error = _read(name, sys.stdin.buffer.read(size))
        _send(end=error and [error.code, error.cause])


if __name__ == "__main__":
    main()
