"""Read images from a file that `docker save` wrote, or from an OCI layout as a tar file or a folder."""

import json
import lzma
import posixpath
import shutil
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sealift.cache import Cache, file_sha256
from sealift.images import manifests
from sealift.images.manifests import Descriptor, Image, Manifest
from sealift.images.names import ImageName
from sealift_runtime.errors import UsageError

_LISTING = "listing.json"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5\x2f\xfd": "+zstd"}
_REMEDY = "Write it again with `docker save -o FILE IMAGE`, `podman save` or `skopeo copy`."


class Archive:
    def __init__(self, cache: Cache, path: Path, platform: str) -> None:
        self._path, self._platform = path, platform
        self._files = _unpacked(cache, path) if path.is_file() else _listed(path)
        self._digests: dict[Path, str] = {}

    def images(self, wanted: ImageName | None) -> list[tuple[ImageName, Image]]:
        """All of them under their own names. `wanted` renames the only image, or chooses one among several."""
        with manifests.reading(str(self._path)):
            found = self._from_docker() if "manifest.json" in self._files else self._from_oci()
            names = [name for name, _ in found]
            if wanted:
                chosen = [read for name, read in found if len(found) == 1 or _is_called(name, wanted)]
                if not chosen:
                    raise UsageError(f"{self._path} has no image called {wanted.tagged}", filter(None, names))
                return [(wanted, self._checked(chosen[0]()))]
            if not (names and all(map(_is_whole_name, names))):
                remedy = "Give its entry a `name`, such as `name: team/app:1.0`, or save the image by name and tag."
                raise UsageError(f"{self._path} has an image with no name, or no image", remedy=remedy)
            return [(ImageName.parse(name), self._checked(read())) for name, read in found]

    def _from_docker(self) -> list[tuple[str, Callable[[], Image]]]:
        return [
            (name, partial(self._assemble, entry["Config"], entry["Layers"]))
            for entry in json.loads(self._file("manifest.json").read_bytes())
            for name in entry.get("RepoTags") or [""]
        ]

    def _from_oci(self) -> list[tuple[str, Callable[[], Image]]]:
        by_name = defaultdict(list)
        for entry in json.loads(self._file("index.json").read_bytes())["manifests"]:
            notes = entry.get("annotations", {})
            name = notes.get("io.containerd.image.name") or notes.get("org.opencontainers.image.ref.name", "")
            by_name[name].append(entry)
        return [(name, partial(self._choose, entries)) for name, entries in by_name.items()]

    def _choose(self, entries: list[Descriptor]) -> Image:
        index, label = json.dumps({"manifests": entries}).encode(), str(self._path)
        manifest = manifests.for_platform(index, self._platform, lambda each: self._blob(each).read_bytes(), label)
        return Image(manifest, {blob["digest"]: self._blob(blob["digest"]) for blob in manifest.blobs})

    def _assemble(self, config: str, layers: list[str]) -> Image:
        """`docker save` keeps no manifest, so one is made. The layers stay as they are."""
        files = [self._file(name) for name in (config, *layers)]
        types = [manifests.CONFIG, *(manifests.LAYER + _compression(path) for path in files[1:])]
        blobs = [
            {"mediaType": kind, "digest": self._digest(path), "size": path.stat().st_size}
            for kind, path in zip(types, files, strict=True)
        ]
        document = {"schemaVersion": 2, "mediaType": manifests.MANIFEST, "config": blobs[0], "layers": blobs[1:]}
        return Image(Manifest.parse(json.dumps(document).encode()), {self._digest(path): path for path in files})

    def _checked(self, image: Image) -> Image:
        config = json.loads(image.files[image.manifest.config["digest"]].read_bytes())
        image.manifest.check_config(config, self._platform, str(self._path))
        for layer, expected in zip(image.manifest.layers, config["rootfs"]["diff_ids"], strict=True):
            if layer["mediaType"] == manifests.LAYER and not _compression(image.files[layer["digest"]]):
                self._require_digest(layer["digest"], expected)
        return image

    def _blob(self, digest: str) -> Path:
        self._require_digest(self._digest(path := self._file(f"blobs/{digest.replace(':', '/')}")), digest)
        return path

    def _require_digest(self, found: str, expected: str) -> None:
        if found != expected:
            raise UsageError(f"{self._path} is damaged: the part {expected} has another digest", remedy=_REMEDY)

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            self._digests[path] = f"sha256:{file_sha256(path)}"
        return self._digests[path]

    def _file(self, name: str) -> Path:
        if (path := self._files.get(posixpath.normpath(name))) is None:
            remedy = f"{_REMEDY} `docker export` writes only a container's files."
            raise UsageError(f"{self._path} is not a complete image archive: it has no {name}", remedy=remedy)
        return path


def _unpacked(cache: Cache, path: Path) -> dict[str, Path]:
    """Each file is stored under a number, so a name in the archive never becomes a path on this host."""

    def unpack(out: Path, _: Path) -> None:
        stored, links = dict[str, str](), dict[str, str]()
        try:
            with tarfile.open(path) as archive:
                for number, member in enumerate(archive):
                    name = posixpath.normpath(member.name)
                    if member.issym() or member.islnk():  # `docker save` links a layer that occurs twice
                        start = posixpath.dirname(name) if member.issym() else ""
                        links[name] = posixpath.normpath(posixpath.join(start, member.linkname))
                    elif member.isfile() and (content := archive.extractfile(member)):
                        stored[name] = str(number)
                        with (out / str(number)).open("wb") as file:
                            shutil.copyfileobj(content, file, 1 << 20)
        except (tarfile.TarError, EOFError, ValueError, zlib.error, lzma.LZMAError, OSError) as error:
            if getattr(error, "errno", None):  # gzip and bzip2 report damage as an OSError that has none
                raise
            message = f"{path} is damaged or cut short, or is not a tar file (plain, gzip, bzip2 or xz)"
            raise UsageError(message, remedy=_REMEDY) from error
        stored |= {name: stored[target] for name, target in links.items() if target in stored}
        (out / _LISTING).write_text(json.dumps(stored))

    folder = cache.get_or_make("image-archive", file_sha256(path), unpack, f"reading {path.name}")
    return {name: folder / number for name, number in json.loads((folder / _LISTING).read_bytes()).items()}


def _listed(folder: Path) -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def _compression(layer: Path) -> str:
    with layer.open("rb") as file:
        start = file.read(4)
    return next((suffix for magic, suffix in _COMPRESSIONS.items() if start.startswith(magic)), "")


def _is_whole_name(name: str) -> bool:
    """An OCI layout may give only the tag."""
    return "/" in name or ":" in name


def _is_called(name: str, wanted: ImageName) -> bool:
    return ImageName.parse(name).tagged == wanted.tagged if _is_whole_name(name) else name == wanted.local_tag
