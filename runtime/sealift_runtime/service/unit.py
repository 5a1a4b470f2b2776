"""The text of the systemd unit and of the logrotate file."""

import re
from typing import NamedTuple

from sealift_runtime.errors import UsageError
from sealift_runtime.format.documents import Release
from sealift_runtime.format.operation import SLOW_DISK
from sealift_runtime.root import Root
from sealift_runtime.service.supervisor import GRACE

_HARDENING = {  # by the first version that knows them
    219: ["NoNewPrivileges=yes", "CapabilityBoundingSet=", "SystemCallArchitectures=native", "UMask=0077"],
    232: ["ProtectKernelTunables=yes", "ProtectKernelModules=yes", "ProtectControlGroups=yes", "RestrictRealtime=yes"],
    235: ["LockPersonality=yes", "RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK"],
    242: ["RestrictSUIDSGID=yes", "ProtectHostname=yes"],
    247: ["ProtectKernelLogs=yes", "ProtectProc=invisible"],
}


class Settings(NamedTuple):
    """What `service install` was told, kept so that each release gets a unit of its own size."""

    name: str
    user: str
    systemd: int
    memory: int  # the limit, unless the release states one
    despite: list[str]


def render(settings: Settings, root: Root, command: list[str], release: Release, size: int) -> str:
    new, health = settings.systemd >= 232, release.operation.health
    words = [*command, "start", "--root", str(root.path), "--supervise", "systemd"]
    words += [word for subject in settings.despite for word in ("--despite", subject)]
    written = " ".join(_quoted(str(folder)) for folder in root.written)
    patience = ["StartLimitIntervalSec=0" if new else "StartLimitInterval=0"]  # nobody may be there to start it again
    lines = [
        "# Written by sealift-runtime, and again at each upgrade. Put your own settings in a drop-in.",
        *("[Unit]", f"Description={release.name} {release.version}", "After=network.target", *patience * new),
        *("", "[Service]", "Type=notify", f"User={settings.user}", f"ExecStart={' '.join(map(_quoted, words))}"),
        *_waking_the_cards(new) * (release.host.gpu is not None),
        *("Restart=on-failure", "RestartSec=5", *patience * (not new)),
        "RestartPreventExitStatus=3",  # a release that has been changed will not mend itself
        f"TimeoutStartSec={90 + 2 * size // SLOW_DISK + health.timeout}",
        *(f"TimeoutStopSec={GRACE + 10}", f"WatchdogSec={health.stale + GRACE + 10}", "KillMode=mixed"),
        f"{'MemoryMax' if new else 'MemoryLimit'}={release.operation.memory_limit or settings.memory}",
        *("LimitNOFILE=65536", "LimitCORE=0", ""),
        *(["ProtectSystem=strict", f"ReadWritePaths={written}"] if new else ["ProtectSystem=full"]),
        *([] if new else [f"ReadOnlyDirectories={_quoted(str(root.path))}", f"ReadWriteDirectories={written}"]),
        f"ProtectHome={'read-only' if _is_under(words, '/home/', '/root/') else 'yes'}",
        *["PrivateTmp=yes"] * (not _is_under(words, "/tmp/", "/var/tmp/")),
        *["PrivateDevices=yes"] * (release.host.gpu is None),
        *(line for since, group in _HARDENING.items() if settings.systemd >= since for line in group),
        *("", "[Install]", "WantedBy=multi-user.target"),
    ]
    return "\n".join(lines) + "\n"


def rotation(settings: Settings, root: Root, group: str) -> str:
    logs = re.sub(r"([*?\[])", r"[\1]", str(root.logs))
    rules = ["weekly", "maxsize 50M", "rotate 12", "compress", "missingok", "notifempty", "copytruncate"]
    return "\n    ".join([f'"{logs}/*.log" {{', f"su {settings.user} {group}", *rules]) + "\n}\n"


def _waking_the_cards(new: bool) -> list[str]:
    """After a boot, CUDA loads its module and makes its devices through a setuid helper, which the unit forbids."""
    commands = ("/usr/bin/nvidia-smi -L", "/usr/bin/nvidia-modprobe -u -c 0")
    return ["PermissionsStartOnly=yes"] * (not new) + [f"ExecStartPre=-{'+' * new}{each}" for each in commands]


def _is_under(words: list[str], *folders: str) -> bool:
    return any(word.startswith(folders) for word in words)


def _quoted(word: str) -> str:
    """Versions of systemd read escapes differently, so what would need one is refused."""
    if not word.isprintable() or re.search(r"""["'\\$]""", word):
        raise UsageError(f"a service's path cannot hold quotes, `\\`, `$` or control characters, found {word!r}")
    escaped = word.replace("%", "%%")
    return escaped if re.fullmatch(r"[\w./-]+", escaped, re.ASCII) else f'"{escaped}"'
