import hashlib

import huggingface_hub
import pytest

from sealift import download
from sealift.cache import Cache
from sealift.models import hub
from sealift_runtime.errors import DamagedError
from support import http_server, noise, write


@pytest.mark.parametrize(
    "digest", [f"sha256:{hashlib.sha256(b'right').hexdigest()}", "git:" + hashlib.sha1(b"blob 5\0right").hexdigest()]
)
def test_a_download_that_is_whole_but_wrong_is_refused_and_not_kept(tmp_path, monkeypatch, digest):
    deliveries = iter([b"wrong", b"right"])
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda _, name, revision, local_dir: write(local_dir / name, next(deliveries)),
    )
    pinned = hub.HubPin(
        repo="a/b", commit="c", licence=None, files={"w.safetensors": hub.HubFile(size=5, digest=digest)}
    )
    with pytest.raises(DamagedError, match=r"a/b/w\.safetensors"):
        hub.fetch(Cache(tmp_path), pinned)
    assert (hub.fetch(Cache(tmp_path), pinned) / "w.safetensors").read_bytes() == b"right"


def test_a_server_that_cannot_resume_starts_the_file_again(tmp_path):
    write(tmp_path / "served/file", noise(1000))
    partial = write(tmp_path / "partial", noise(1000)[:400])
    with http_server(tmp_path / "served") as address:
        download.save(f"http://{address}/file", partial, {})
    assert partial.read_bytes() == noise(1000)


def test_local_models_ship_as_they_are_without_code_or_pickles(project):
    for name in ("model.safetensors", "config.json", "modeling.py", "pytorch_model.bin"):
        write(project.folder / "zoo" / name, name)
    write(project.folder / "one.gguf", b"GGUF" + noise(100))
    project.describe("models: [{name: folder, source: zoo}, {name: file, source: one.gguf}]")
    project.deliver()
    shipped = sorted(str(path.relative_to(project.current)) for path in project.current.glob("models/**/*.*"))
    assert shipped == ["models/file.gguf", "models/folder/config.json", "models/folder/model.safetensors"]

    (project.folder / "zoo/model.safetensors").unlink()
    assert "no safetensors" in project.build(code=2).stderr
