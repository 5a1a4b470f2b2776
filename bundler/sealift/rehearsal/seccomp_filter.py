"""Seccomp filters. One hands each socket call to a supervisor (see seccomp_unotify(2)), and one skips flushes."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress
from typing import NamedTuple

from sealift_runtime import linux

_ARCH = os.uname().machine
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}[_ARCH]
_SYSCALLS = {
    "x86_64": {"seccomp": 317, "bind": 49, "connect": 42, "sendto": 44, "sendmsg": 46, "sendmmsg": 307},
    "aarch64": {"seccomp": 277, "bind": 200, "connect": 203, "sendto": 206, "sendmsg": 211, "sendmmsg": 269},
}[_ARCH]
_FLUSHES = {
    "x86_64": {"fsync": 74, "fadvise64": 221, "syncfs": 306},
    "aarch64": {"fsync": 82, "fadvise64": 223, "syncfs": 267},
}[_ARCH]
_NAMES = {number: name for name, number in _SYSCALLS.items()}
_IO_URING_SETUP = 425  # io_uring could connect without a system call
_X32_BIT = 0x40000000

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06  # BPF instructions
_NUMBER_OFFSET, _ARCH_OFFSET, _FIFTH_ARGUMENT_OFFSET = 0, 4, 48  # in struct seccomp_data
_ALLOW, _NOTIFY, _RETURN_ERRNO = 0x7FFF0000, 0x7FC00000, 0x50000
_UNSUPPORTED, _SUCCEED = _RETURN_ERRNO | errno.ENOSYS, _RETURN_ERRNO | 0

PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER = 38, 1, 8
_RECEIVE, _SEND, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103  # ioctls on the listener
_CONTINUE, _AT_THIS_FD = 1, 1
_NOTIFICATION = struct.Struct("=QI4xi12x6Q")


class Call(NamedTuple):
    """A system call that waits for the supervisor's decision."""

    listener: int
    id: int
    pid: int
    name: str
    arguments: list[int]

    @property
    def fd(self) -> int:
        """The caller's number for the socket."""
        return self.arguments[0] & 0xFFFFFFFF

    def read(self, address: int, length: int) -> bytes:
        """From the calling process's memory."""
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), length, address)

    def replace_socket(self, fd: int) -> None:
        """Put our `fd` in the place of the socket that the call is about."""
        request = struct.pack("=QIIII", self.id, _AT_THIS_FD, fd, self.fd, os.O_CLOEXEC)
        fcntl.ioctl(self.listener, _ADD_FD, request)

    def finish(self, result: int | None) -> None:
        """None lets the kernel run the call. A number is returned in its place, and a negative one is an errno."""
        value, error, flags = (0, 0, _CONTINUE) if result is None else (max(result, 0), min(result, 0), 0)
        with suppress(FileNotFoundError):  # a signal has interrupted the call
            fcntl.ioctl(self.listener, _SEND, struct.pack("=QqiI", self.id, value, error, flags))


def install() -> int:
    """Filter the calling thread and all that it starts from now on. Returns the listener for `next_call`."""
    return _load(_socket_program(), _NEW_LISTENER)


def skip_flushes() -> None:
    """From now on, a flush succeeds at once. Files that never reach the disk are much quicker to write and delete."""
    program = [
        _instruction(_LOAD, _ARCH_OFFSET),
        _return_unless_equal(_AUDIT_ARCH, _ALLOW),
        _instruction(_LOAD, _NUMBER_OFFSET),
        *(_return_if(_JUMP_IF_EQUAL, number, _SUCCEED) for number in _FLUSHES.values()),
        _instruction(_RETURN, _ALLOW),
    ]
    with suppress(OSError):  # without seccomp, the flushes only take time
        _load(b"".join(program), 0)


def next_call(listener: int) -> Call | None:
    """None if a signal has interrupted the call since it was announced."""
    try:
        notification = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
    except (FileNotFoundError, InterruptedError):
        return None
    identity, pid, number, *arguments = _NOTIFICATION.unpack(notification)
    return Call(listener, identity, pid, _NAMES[number], arguments)


def _load(program: bytes, flags: int) -> int:
    code = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    linux.prctl(PR_SET_NO_NEW_PRIVS, 1)
    result: int = libc.syscall(*map(ctypes.c_long, (_SYSCALLS["seccomp"], _SET_MODE_FILTER, flags)), described)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _return_if(test: int, value: int, action: int) -> bytes:
    return _instruction(test, value, skip_if_false=1) + _instruction(_RETURN, action)


def _return_unless_equal(value: int, action: int) -> bytes:
    return _instruction(_JUMP_IF_EQUAL, value, skip_if_true=1) + _instruction(_RETURN, action)


def _socket_program() -> bytes:
    return b"".join(
        [
            _instruction(_LOAD, _ARCH_OFFSET),
            _return_unless_equal(_AUDIT_ARCH, _UNSUPPORTED),
            _instruction(_LOAD, _NUMBER_OFFSET),
            _return_if(_JUMP_IF_AT_LEAST, _X32_BIT, _UNSUPPORTED),
            _return_if(_JUMP_IF_EQUAL, _IO_URING_SETUP, _UNSUPPORTED),
            *(_return_if(_JUMP_IF_EQUAL, _SYSCALLS[n], _NOTIFY) for n in ("bind", "connect", "sendmsg", "sendmmsg")),
            _return_unless_equal(_SYSCALLS["sendto"], _ALLOW),
            _instruction(_LOAD, _FIFTH_ARGUMENT_OFFSET),  # with no address, `sendto` is a plain `send`
            _return_unless_equal(0, _NOTIFY),
            _instruction(_LOAD, _FIFTH_ARGUMENT_OFFSET + 4),
            _return_unless_equal(0, _NOTIFY),
            _instruction(_RETURN, _ALLOW),
        ]
    )
