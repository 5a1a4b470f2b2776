"""An image's name, completed as Docker completes it."""

import re
from typing import NamedTuple, Self

DOCKER_HUB = "docker.io"
DIGEST = r"sha256:[0-9a-f]{64}"

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    r"(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+|[\w.-]+:[0-9]+)/)?"
    rf"(?P<path>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>{DIGEST}))?",
    re.ASCII,
)


class ImageName(NamedTuple):
    host: str
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _NAME.fullmatch(text)):
            shown = re.sub(r"(?<![^/])[^/]*@(?!sha256:)", "", text)  # without a login
            raise ValueError(f"expected an image such as nginx:1.27 or registry.example/team/app:2, found {shown!r}")
        host, path = found["host"] or DOCKER_HUB, found["path"]
        host = DOCKER_HUB if host == f"index.{DOCKER_HUB}" else host
        return cls(host, f"library/{path}" if host == DOCKER_HUB and "/" not in path else path, *found.groups()[2:])

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def local_tag(self) -> str:
        """An image can be loaded only under a tag, so one that is named by its digest alone gets a tag from that."""
        return self.tag or (self.digest.replace(":", "-")[:19] if self.digest else "latest")

    @property
    def tagged(self) -> str:
        return f"{self.repository}:{self.local_tag}"
