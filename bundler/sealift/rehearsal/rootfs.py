"""A minimal root file system like the target's: its glibc, the base libraries, and a shell."""

import shutil
from pathlib import Path

from sealift import conda, toolchain
from sealift.cache import Cache
from sealift.elf import baseline
from sealift.recipe.targets import OLDEST_GLIBC, STAGING_ARCH
from sealift.rehearsal.layout import DEVICES, HOSTNAME, NAME_SERVER, USER_ID

_PROGRAMS = ["bash", "coreutils", "findutils", "gawk", "grep", "sed"]
_ACCOUNTS = {"root": 0, "app": USER_ID, "nobody": 65534}
_SETTINGS = {
    "passwd": "".join(f"{name}:x:{number}:{number}::/{name}:/bin/sh\n" for name, number in _ACCOUNTS.items()),
    "group": "".join(f"{name}:x:{number}:\n" for name, number in _ACCOUNTS.items()),
    "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "resolv.conf": f"nameserver {NAME_SERVER}\n",
}


def build(cache: Cache, glibc: str) -> Path:
    sysroot = f"sysroot_{conda.SUBDIRS[STAGING_ARCH]}={glibc}"
    request = conda.Request(specs=[sysroot, *_PROGRAMS, "libstdcxx", "libzlib"], arch=STAGING_ARCH, glibc=OLDEST_GLIBC)
    environment = conda.solve_once(cache, request)

    def make(out: Path, work: Path) -> None:
        shutil.rmtree(work)
        conda.link(cache, environment, work)
        for folder in ("etc", "lib64", "usr/bin", "proc", "sys", "dev/shm", "tmp", "var/tmp", "root", "opt/runtime"):
            (out / folder).mkdir(parents=True)
        for link, target in {"bin": "usr/bin", "lib": "lib64", "usr/lib64": "../lib64", "usr/bin/sh": "bash"}.items():
            (out / link).symlink_to(target)
        for name, text in _SETTINGS.items():
            (out / "etc" / name).write_text(text)
        for name in DEVICES:
            (out / "dev" / name).touch()
        (out / "dev/fd").symlink_to("/proc/self/fd")
        for number, name in enumerate(("stdin", "stdout", "stderr")):
            (out / "dev" / name).symlink_to(f"fd/{number}")

        glibc_folder = toolchain.sysroot(work) / "lib64"
        for name in (*baseline.GLIBC_LIBRARIES, "libnss_files.so.2", "libnss_dns.so.2"):
            if (glibc_folder / name).exists():
                shutil.copy(glibc_folder / name, out / "lib64")
        for name in baseline.BASE_LIBRARIES:
            shutil.copy(work / "lib" / name, out / "lib64")
        for folder in ("bin", "lib"):  # the shell's own libraries go where only the shell finds them
            shutil.copytree(work / folder, out / "opt/shell" / folder, symlinks=True)
        for program in (work / "bin").iterdir():
            if program.name != "sh":
                (out / "usr/bin" / program.name).symlink_to(f"../../opt/shell/bin/{program.name}")

    activity = f"preparing a root file system with glibc {glibc}"
    return cache.get_or_make("system", [conda.pins(environment), _SETTINGS], make, activity, needs_network=True)
