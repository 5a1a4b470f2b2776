"""The names of images, and the images of a compose file."""

import pytest

from sealift.fleet.registry import Repository
from sealift.images import compose
from sealift.images.names import ImageName
from sealift_runtime.errors import UsageError
from support import write

DIGEST = f"sha256:{'ab' * 32}"


@pytest.mark.parametrize(
    ("written", "whole"),
    [
        ("nginx", "docker.io/library/nginx:latest"),
        ("redis:7.2", "docker.io/library/redis:7.2"),
        ("redis:7", "docker.io/library/redis:7"),
        ("index.docker.io/team/app:1", "docker.io/team/app:1"),
        ("localhost/app", "localhost/app:latest"),
        ("harbor:5000/a/b__c/d:V1", "harbor:5000/a/b__c/d:V1"),
        (f"app@{DIGEST}", "docker.io/library/app:sha256-abababababab"),
        (f"r.example/app:2@{DIGEST}", "r.example/app:2"),
    ],
)
def test_a_name_is_completed_as_docker_does(written, whole):
    assert ImageName.parse(written).tagged == whole


def test_push_never_assumes_docker_hub_or_repeats_a_password():
    with pytest.raises(UsageError, match="REGISTRY/NAME"):
        Repository("team/app:1")
    with pytest.raises(UsageError, match=r"found 'r\.example/app'"):
        Repository("me:pa55@r.example/app")


@pytest.mark.parametrize(
    ("written", "tag"),
    [
        ("$SET", "3.10"),
        ("${SET:-other}", "3.10"),
        ("${EMPTY:-other}", "other"),
        ("v${EMPTY-other}", "v"),
        ("${UNSET:-${SET}}", "3.10"),
        ("${SET:-${UNSET}}", "3.10"),
        ("${SET:?give it}${SET:+-gpu}${UNSET:+-cpu}", "3.10-gpu"),
        ("${QUOTED}", "v3.10"),
    ],
)
def test_variables_come_from_the_env_file(tmp_path, monkeypatch, written, tag):
    monkeypatch.setenv("UNSET", "from-the-shell")
    write(tmp_path / ".env", '# SET=no\nEMPTY=\nexport SET = 3.10 # why\nQUOTED="v${SET}"\n')
    found = compose.services([write(tmp_path / "compose.yaml", f"services:\n  a:\n    image: app:{written}")])
    assert found["a"].image.tag == tag


def test_a_later_file_overrides_an_earlier_one(tmp_path):
    first = write(tmp_path / "a.yaml", "services: {a: {image: one, build: .}, b: {image: two, ports: [80]}}")
    later = "services: {a: {build: !reset null}, b: {image: !override three, ports: !override [81]}}"
    found = compose.services([first, write(tmp_path / "b.yaml", later)])
    assert [(each.image.path, each.is_built) for each in found.values()] == [
        ("library/one", False),
        ("library/three", False),
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("services: {a: {image: 'app:${TAG}'}}", "needs the variable TAG"),
        ("services: {a: {build: .}}", "a: it has no `image`"),
        ("include: [other.yaml]\nservices: {a: {image: app}}", "has `include`"),
        ("image: app", "is not a compose file"),
        ("services:\n\ta: 1", "compose.yaml:2: invalid YAML.*not tabs"),
        ("services:\n  a:\n    image:\xa0b\n    ports: []", "Line 3 has a non-breaking"),
    ],
)
def test_no_service_is_left_out_in_silence(tmp_path, text, problem):
    with pytest.raises(UsageError, match=problem):
        compose.services([write(tmp_path / "compose.yaml", text)])


def test_a_service_keeps_a_name_that_looks_like_a_number_or_a_boolean(tmp_path):
    found = compose.services([write(tmp_path / "compose.yaml", "services: {on: {image: a}, 1.10: {image: b}}")])
    assert list(found) == ["on", "1.10"]


def test_an_env_file_in_utf16_does_not_silently_leave_the_defaults(tmp_path):
    write(tmp_path / ".env", "TAG=2\r\n".encode("utf-16"))
    with pytest.raises(UsageError, match="is not UTF-8"):
        compose.services([write(tmp_path / "compose.yaml", "services: {a: {image: 'app:${TAG:-1}'}}")])
