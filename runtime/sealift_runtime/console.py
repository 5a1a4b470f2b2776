"""A command's output: results on stdout, progress and errors on stderr, and the exit code."""

import argparse
import gc
import json
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from sealift_runtime import __version__, messages
from sealift_runtime.errors import SealiftError, UsageError
from sealift_runtime.messages import tr

MAX_PROBLEMS_SHOWN = 200
_WIDE = "\u2e80-\u9fff\uff00-\uff60"  # Chinese characters and punctuation, which take two columns

_gettext: Callable[[str], str] | None = None
language = "en"


def use_locale() -> None:
    """From now on, print in the locale's language and character set. Until this is called, all output is English."""
    global _gettext, language
    from sealift_runtime import locales  # `--version` does not need it

    chosen, charset = locales.language(), locales.charset()
    if chosen == locales.ENGLISH:
        return
    catalog = locales.Catalog(chosen)
    try:
        catalog.gettext("usage: ").encode(charset or sys.stdout.encoding)
    except UnicodeError:  # the terminal cannot show this language
        return
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding=charset)  # type: ignore[union-attr]
    _gettext, language = catalog.gettext, chosen
    vars(argparse)["_"] = catalog.gettext  # argparse would look for its own words only in a compiled catalog


def translate(text: str) -> str:
    return messages.render(text, _gettext) if _gettext else text


class Report(NamedTuple):
    """A command's result, for people and for `--json`."""

    text: str
    data: dict[str, Any] | None  # None when the text is a JSON document already
    exit_code: int = 0


Verb = Callable[[argparse.Namespace], Report]


class _HelpFormatter(argparse.HelpFormatter):
    def _split_lines(self, text: str, width: int) -> list[str]:
        return wrap(text, width)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return "\n".join(indent + line for line in wrap(text, width - len(indent)))


class Commands(argparse.ArgumentParser):
    """A command with subcommands, each of which takes `--json`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, formatter_class=_HelpFormatter if _gettext else argparse.HelpFormatter)

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        action.help = action.help and translate(action.help)
        return action

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, remedy=tr("Run `{prog} --help`.", prog=self.prog))

    def verb(self, name: str, handler: Verb) -> "Commands":
        summary = translate(tr(handler.__doc__ or ""))
        parser: Commands = self._verbs.add_parser(name, help=summary, description=summary)
        parser.add_argument("--json", action="store_true", help=tr("print the result as JSON"))
        parser.set_defaults(handler=handler)
        return parser

    @classmethod
    def named(cls, prog: str, description: str) -> "Commands":
        gc.set_threshold(200_000)  # imports and file tables make many small objects, and no garbage
        parser = cls(prog=prog, description=translate(description))
        parser.add_argument(
            "--version", action="version", version=f"{prog} {__version__}", help=tr("show the version and exit")
        )
        parser._verbs = parser.add_subparsers(required=True, metavar="COMMAND")
        return parser

    _verbs: "argparse._SubParsersAction[Commands]"

    def run(self) -> NoReturn:
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        # A stop request or a lost terminal unwinds like Ctrl-C, so that partial work is undone.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, signal.default_int_handler)
        try:
            arguments = self.parse_args()
            report = arguments.handler(arguments)
            as_json = arguments.json and report.data is not None
            outcome = {"ok": False, "exit_code": report.exit_code} if report.exit_code else {"ok": True}
            print(json.dumps(outcome | report.data, indent=2) if as_json else translate(report.text), flush=True)
            gc.freeze()  # the process is ending; collecting first would only delay that
            sys.exit(report.exit_code)
        except SealiftError as error:
            _fail(error)
        except OSError as error:
            _fail(SealiftError.from_os_error(error))
        except KeyboardInterrupt:
            _fail(SealiftError(tr("interrupted"), remedy=tr("Run the same command again to continue.")))


def _fail(error: SealiftError) -> NoReturn:
    problems, more = error.problems[:MAX_PROBLEMS_SHOWN], len(error.problems) - MAX_PROBLEMS_SHOWN
    if more > 0:
        problems.append(tr("and {more} more; --json lists them all", more=more))
    say(tr("error: {message}", message=error.message))
    for problem in problems:
        say(f"  {translate(problem)}")
    if error.remedy:
        say(error.remedy)
    if "--json" in sys.argv:
        facts = {"error": error.message, "problems": error.problems, "remedy": error.remedy}
        print(json.dumps({"ok": False, "exit_code": error.exit_code, **facts}, indent=2))
    sys.exit(error.exit_code)


def say(line: str) -> None:
    with suppress(OSError):  # a terminal that has gone must not stop a change halfway
        print(f"{printable(line)}\n", end="", file=sys.stderr, flush=True)  # one write, since threads print too


def printable(text: str) -> str:
    """Translate, and escape control characters, so that a file name cannot control the terminal or forge a log line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in translate(text))


def size(count: float) -> str:
    if count < 1000:
        return tr("{count} bytes", count=f"{count:.0f}")
    for unit in ("kB", "MB", "GB"):
        if (count := count / 1000) < 1000:
            return f"{count:.1f} {unit}"
    return f"{count / 1000:.1f} TB"


def columns(rows: dict[str, object]) -> str:
    width = max(map(display_width, rows))
    return "\n".join(f"{padded(name, width)}  {printable(str(value))}" for name, value in rows.items())


def display_width(text: str) -> int:
    shown = printable(text)
    return len(shown) if shown.isascii() else len(shown) + len(re.findall(f"[{_WIDE}]", shown))


def padded(text: str, width: int) -> str:
    return printable(text) + " " * (width - display_width(text))


def wrap(text: str, width: int) -> list[str]:
    """As `textwrap.wrap`, but a line may also end after a Chinese character, and is measured in columns."""
    lines = [""]
    for word in re.findall(rf" ?（?(?:[{_WIDE}]|[^ {_WIDE}]+)[，。；：、）]*", " ".join(translate(text).split())):
        if lines[-1] and display_width(lines[-1] + word) > width:
            lines.append(word.lstrip())
        else:
            lines[-1] += word
    return lines


class Progress:
    """A progress line: redrawn on a terminal, printed every ten seconds into a log, and not shown for quick work."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, max(total, 1), 0
        self._terminal = sys.stderr.isatty()
        self._interval = 0.5 if self._terminal else 10.0
        self._due = time.monotonic() + self._interval

    def advance(self, count: int) -> None:
        self._done += count
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._interval
            percent = f"{self._done / self._total:.0%}"
            line = tr("{label}: {percent} of {total}", label=self._label, percent=percent, total=size(self._total))
            print(translate(line), end="\x1b[K\r" if self._terminal else "\n", file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
