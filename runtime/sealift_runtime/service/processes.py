"""Find and stop every process of an application, whatever became of the process that started it.

The leader is the supervisor, or in the foreground the application's first process. It writes a tag into its soft
RLIMIT_LOCKS, a limit that Linux has ignored since 2.4.25. Every descendant inherits the tag, through `setsid`, a double
fork or an emptied environment, and /proc shows it. This needs no privilege, cgroup or file that could be deleted.
"""

import hashlib
import os
import re
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sealift_runtime.errors import SealiftError
from sealift_runtime.messages import tr
from sealift_runtime.root import Root
from sealift_runtime.service import polling

MODES = ("foreground", "detached", "systemd")
GRACE_PERIOD = 20  # seconds from SIGTERM to SIGKILL
LONGEST_STOP = GRACE_PERIOD + 15

_PARENT_FIRST = 10  # seconds for a parent to stop its own children, before they get SIGTERM from us
_RLIMIT_LOCKS, _PF_KTHREAD = 10, 0x00200000
_PID_BITS, _MODE_BITS = 22, 2


class Leader(NamedTuple):
    pid: int
    mode: str


class _Process(NamedTuple):
    parent: int
    group: int
    session: int
    tag: int
    uid: int


def tag_as_leader(root: Root, mode: str) -> None:
    tag = (_root_id(root) << _MODE_BITS | MODES.index(mode)) << _PID_BITS | os.getpid()
    hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
    if hard == resource.RLIM_INFINITY:  # otherwise only the leader's descendants can be found
        resource.setrlimit(_RLIMIT_LOCKS, (tag, hard))


def find_leader(root: Root) -> Leader | None:
    for pid, process in _tagged(root, _all_processes()).items():
        if process.tag % (1 << _PID_BITS) == pid:
            return Leader(pid, MODES[(process.tag >> _PID_BITS) % (1 << _MODE_BITS) % len(MODES)])
    return None


def members(root: Root, leader: int | None = None) -> dict[int, _Process]:
    """The tagged processes, the leader, and all their descendants, but never the calling process."""
    everyone = _all_processes()
    return _with_descendants([*_tagged(root, everyone), *filter(everyone.__contains__, [leader or 0])], everyone)


def _with_descendants(pending: list[int], everyone: dict[int, _Process]) -> dict[int, _Process]:
    children: dict[int, list[int]] = {}
    for pid, process in everyone.items():
        children.setdefault(process.parent, []).append(pid)
    found = {}
    while pending:
        if (pid := pending.pop()) not in found:
            found[pid] = everyone[pid]
            pending += children.get(pid, [])
    found.pop(os.getpid(), None)
    return found


def stop_all(root: Root, leader: int | None = None) -> None:
    _stop(lambda: members(root, leader))


def stop_session(session: int) -> None:
    """One of several processes, with what it started."""

    def find() -> dict[int, _Process]:
        everyone = _all_processes()
        return _with_descendants([pid for pid, each in everyone.items() if each.session == session], everyone)

    _stop(find)


def _stop(find: Callable[[], dict[int, _Process]]) -> None:
    """Send SIGTERM, and SIGKILL to whatever outlasts its grace period.

    Signals go from the top down, so that a parent can finish its work with its children's help. A child in a process
    group of its own gets SIGTERM once its parent has gone, or after `_PARENT_FIRST` seconds.
    """
    first = remaining = find()
    groups = {process.group for process in first.values() if process.parent not in first}
    began, signalled = time.monotonic(), dict[int, float]()
    while remaining:
        elapsed = time.monotonic() - began
        if elapsed > LONGEST_STOP:
            remedy = tr(
                "It may belong to another user, or be waiting for a disk that does not answer. Look at it with `ps`."
            )
            raise SealiftError(
                tr("process {pid} of the application cannot be stopped", pid=min(remaining)), remedy=remedy
            )
        for pid, process in remaining.items():
            is_due = process.parent not in remaining or (
                pid in first and (process.group in groups or elapsed > _PARENT_FIRST)
            )
            if elapsed > min(signalled.get(pid, elapsed), _PARENT_FIRST) + GRACE_PERIOD:
                send(pid, signal.SIGKILL)
            elif is_due and pid not in signalled:
                signalled[pid] = elapsed
                send(pid, signal.SIGTERM, signal.SIGCONT)
        time.sleep(polling.interval(elapsed))
        still_here = {pid: found for pid in remaining if (found := _read(pid))}  # some may have lost the tag
        remaining = still_here | find()


def send(pid: int, *signals: signal.Signals) -> None:
    for number in signals:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def may_signal(pid: int) -> bool:
    with suppress(ProcessLookupError):
        try:
            os.kill(pid, 0)
        except PermissionError:
            return False
    return True


def is_alive(pid: int) -> bool:
    return _read(pid) is not None


def thread_states(pid: int) -> Iterator[str]:
    """As `ps` shows them: T is stopped, and Z has ended."""
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError, IndexError):
            yield (task / "stat").read_bytes().rpartition(b")")[2].split()[0].decode()


def open_files(pid: int) -> Iterator[str]:
    """What each descriptor of a process refers to, such as `socket:[1234]`. Raises PermissionError if it is hidden."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                yield os.readlink(f"/proc/{pid}/fd/{name}")


def _root_id(root: Root) -> int:
    """The same path in another container or chroot is another root."""
    top = os.stat("/")
    identity = f"{os.stat('/proc/self/ns/pid').st_ino} {top.st_dev} {top.st_ino} ".encode() + os.fsencode(root.path)
    return int.from_bytes(hashlib.sha256(identity).digest()[:5]) >> 2 | 1 << 38


def _tagged(root: Root, everyone: dict[int, _Process]) -> dict[int, _Process]:
    """Anyone can copy a tag, so it counts only on the processes of root, this user and the application's user."""
    root_id, owner = _root_id(root), root.application_owner()
    users = {0, os.geteuid(), owner.st_uid if owner else 0}
    tagged = {pid: each for pid, each in everyone.items() if each.tag >> (_PID_BITS + _MODE_BITS) == root_id}
    if users == {0}:  # an application that runs as root may have workers under any user, but they cannot lead
        return {pid: each for pid, each in tagged.items() if each.uid == 0 or each.tag % (1 << _PID_BITS) != pid}
    return {pid: each for pid, each in tagged.items() if each.uid in users}


def _all_processes() -> dict[int, _Process]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid: process for pid in pids if (process := _read(pid))}


def _read(pid: int) -> _Process | None:
    """None for a kernel thread, and for a process that has ended, even if its parent has not collected it yet."""
    try:
        fields = _proc_file(pid, "stat").rpartition(b")")[2].split()
        has_ended = fields[0] in b"ZX" and int(fields[17]) <= 1  # a zombie with other threads still runs
        if has_ended or int(fields[6]) & _PF_KTHREAD:
            return None
        tag = re.search(rb"Max file locks +([0-9]+)", _proc_file(pid, "limits"))
        uid = os.stat(f"/proc/{pid}").st_uid
        return _Process(int(fields[1]), int(fields[2]), int(fields[3]), int(tag[1]) if tag else 0, uid)
    except (OSError, IndexError):
        return None


def _proc_file(pid: int, name: str) -> bytes:
    """Without pathlib or a buffer, since most commands read these for every process on the host."""
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read(4096)
