"""The full sandbox: a root file system like the target's, and a network namespace that has only loopback.

Every address is routed to loopback, so no packet can leave, and each one can be seen.
"""

import ctypes
import ipaddress
import os
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from sealift.rehearsal import layout
from sealift.rehearsal.plan import INSTALL_ROOT, WORKSPACE, Plan, workspace_in_sandbox
from sealift.rehearsal.sandbox import Address, NetworkLog
from sealift_runtime import linux
from sealift_runtime.root import Root

_CLONE_NEWNS = 0x20000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_MOVE, _MS_REC = 1, 32, 1 << 12, 1 << 13, 1 << 14
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # a user namespace may not clear these
_EVERY_PROTOCOL = 3
_LOCAL_ROUTING_TABLE = 255
_ICMP, _TCP, _UDP, _ICMP6 = 1, 6, 17, 58
_SYN, _ACK = 0x02, 0x10
_NO_SUCH_NAME = b"\x81\x83"  # the flags of a DNS answer
_END_MARKER = b"end of the rehearsal"

_libc = ctypes.CDLL(None, use_errno=True)


class NamespaceSandbox:
    """The process must be in its own namespaces already. When it ends, the kernel kills all of its children."""

    runtime = Path("/opt/runtime")

    def __init__(self, plan: Plan) -> None:
        assert plan.rootfs
        self.top, self.network = plan.scratch / "top", NetworkLog(plan.script.allow)
        self.workspace = workspace_in_sandbox(plan.isolation, plan.scratch)
        self._as_root = plan.script.as_root
        self._sniffer = threading.Thread(target=self._read_packets, daemon=True)
        socket.sethostname(layout.HOSTNAME)
        self._mount_root(plan.rootfs, plan.runtime, plan.scratch / WORKSPACE)
        if plan.release_in_memory:
            _mount_tmpfs(Root(self.top / "srv" / INSTALL_ROOT).releases)
        if plan.script.is_online:
            self._resolve_names_as_staging_does()
        else:
            self._watch_network()

    def spawn(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        caller_setup = options.pop("preexec_fn", None)

        def enter() -> None:
            if caller_setup:
                caller_setup()
            _switch_root(self.top)
            if not self._as_root:
                linux.appear_as(layout.USER_ID)

        return subprocess.Popen(command, preexec_fn=enter, **options)

    def close(self) -> None:
        while self._sniffer.is_alive():  # the marker arrives after every packet that is still queued
            self._dns.sendto(_END_MARKER, ("127.0.0.1", 9))
            self._sniffer.join(0.2)

    def _resolve_names_as_staging_does(self) -> None:
        for name, mode in (("etc/resolv.conf", "wb"), ("etc/hosts", "ab")):
            with suppress(FileNotFoundError), (self.top / name).open(mode) as file:
                file.write(Path("/", name).read_bytes())

    def _watch_network(self) -> None:
        _route_everything_to_loopback()
        self._packets = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self._packets.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
        self._packets.bind(("lo", _EVERY_PROTOCOL))
        self._dns = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._dns.bind((layout.NAME_SERVER, 53))
        self._sniffer.start()
        threading.Thread(target=self._answer_dns, daemon=True).start()

    def _mount_root(self, template: Path, runtime: Path, workspace: Path) -> None:
        """The root is a scratch copy, so the application may write anywhere. Folders from the cache are read-only."""
        shared = {place: template / place for place in layout.READ_ONLY} | {"opt/runtime": runtime}
        kernel = {place: Path("/", place) for place in ("proc", "sys", *(f"dev/{name}" for name in layout.DEVICES))}
        shutil.copytree(
            template,
            self.top,
            symlinks=True,
            ignore=lambda folder, names: names if Path(folder) in shared.values() else [],
        )
        # As on a host, `/` is a mount point. Without one, the runtime could not mount the release read-only.
        (self.top / "srv").mkdir()
        for place, source in ({"": self.top, "srv": workspace} | shared | kernel).items():
            _mount(source, self.top / place, _MS_BIND | _MS_REC)
        for place in shared:
            locked = os.statvfs(self.top / place).f_flag & _LOCKED_FLAGS
            _mount("", self.top / place, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked)

    def _read_packets(self) -> None:
        while not (packet := self._packets.recv(128)).endswith(_END_MARKER):
            if (destination := _destination(packet)) and not destination[0].is_loopback:
                self.network.record_call(*destination)

    def _answer_dns(self) -> None:
        while True:
            query, client = self._dns.recvfrom(512)
            self.network.record_dns_query(query)
            self._dns.sendto(query[:2] + _NO_SUCH_NAME + query[4:], client)


def _mount(source: str | Path, target: str | Path, flags: int, kind: bytes = b"", options: bytes = b"") -> None:
    if _libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(target))


def _mount_tmpfs(folder: Path) -> None:
    """Nothing in it has to be flushed or deleted. If the kernel refuses, the folder stays on the disk."""
    folder.mkdir(parents=True)
    with suppress(OSError):
        _mount("tmpfs", folder, 0, b"tmpfs", b"mode=755")


def _switch_root(top: Path) -> None:
    """After a plain chroot, the kernel would refuse the user namespace in which a program stops being root."""
    os.chdir(top)
    if _libc.unshare(_CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    _mount(".", "/", _MS_MOVE)
    os.chroot(".")


def _route_everything_to_loopback() -> None:
    with IPRoute() as routes:
        routes.link("set", index=1, state="up")
        routes.route("add", dst="0.0.0.0/0", type="local", scope="host", oif=1, table=_LOCAL_ROUTING_TABLE)
        with suppress(NetlinkError):  # the kernel may have IPv6 turned off
            routes.route("add", family=socket.AF_INET6, dst="::/0", type="local", oif=1, table=_LOCAL_ROUTING_TABLE)


def _destination(packet: bytes) -> tuple[Address, int | None] | None:
    """The address and port of a UDP packet, a TCP connection request or a ping. None for any other packet."""
    if packet[0] >> 4 == 4:
        protocol, destination, body = packet[9], packet[16:20], packet[(packet[0] & 15) * 4 :]
    else:
        protocol, destination, body = packet[6], packet[24:40], packet[40:]
    address = ipaddress.ip_address(destination)
    if protocol == _UDP or (protocol == _TCP and len(body) > 13 and body[13] & (_SYN | _ACK) == _SYN):
        return address, int.from_bytes(body[2:4])
    is_ping = (protocol, body[:1]) in ((_ICMP, b"\x08"), (_ICMP6, b"\x80"))
    return (address, None) if is_ping else None
