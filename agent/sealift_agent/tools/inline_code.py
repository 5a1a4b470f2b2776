"""Find the source code in a command such as `sh -c CODE`. A site's value must never be put there."""

import posixpath
import re
from collections.abc import Sequence
from itertools import takewhile

_CODE_OPTIONS = {  # the programs that take source code as an argument, and the option that comes before it
    r"(ba|da|a|k|z)?sh": r"-[a-z]*c[a-z]*",
    r"python[0-9.]*": r"-[A-Za-z]*c",
    r"node|perl|ruby": r"-[a-z]*[ep]|--eval|--print",
}


def code_positions(command: Sequence[str]) -> set[int]:
    """Where the command has source code. The interpreter may follow a wrapper such as `env`."""
    found = set()
    for start, word in enumerate(command):
        for program, option in _CODE_OPTIONS.items():
            if re.fullmatch(program, posixpath.basename(word)):
                options = takewhile(lambda each: each.startswith("-") or each == "pipefail", command[start + 1 :])
                found |= {at + 1 for at, each in enumerate(options, start + 1) if re.fullmatch(option, each)}
    return found
