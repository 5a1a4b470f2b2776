"""Container images, from real registries and archives into real container engines and registries."""

import json
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from containers import LOGIN, SKOPEO_COPY, registry
from doc_examples import blocks, run_example
from sealift.images import manifests
from support import Project, free_port, noise, run, runtime, sealift, wait_for, write

pytestmark = pytest.mark.slow

COMPOSE = """
    x-common: &common {{restart: always}}
    services:
      db: {{<<: *common, image: "{address}/team/db:${{DB_TAG:-0}}@{digest}"}}
      worker: {{build: ., image: "worker:1"}}
"""


class Images:
    """Makes images that share a base layer of a megabyte, in one OCI layout."""

    def __init__(self, folder):
        self.folder, self.layout = folder, folder / "layout"
        run("umoci", "init", "--layout", self.layout)
        run("umoci", "new", "--image", f"{self.layout}:base")
        self._add_layer("base", "base", noise(1 << 20))

    def make(self, tag, architecture="amd64"):
        self._add_layer("base", tag, noise(20_000, tag))
        run("umoci", "config", "--image", f"{self.layout}:{tag}", "--architecture", architecture)
        return f"oci:{self.layout}:{tag}"

    def _add_layer(self, below, tag, content):
        file = write(self.folder / "content", content)
        run("umoci", "insert", "--rootless", "--image", f"{self.layout}:{below}", "--tag", tag, file, f"/{tag}")


def inspect(reference, *options):
    return run("skopeo", "inspect", "--tls-verify=false", *options, reference).json


def publish_for_two_platforms(images, address, name):
    """Returns the index's digest."""
    listed = []
    for platform in ("arm64", "amd64"):
        target = f"docker://{address}/{name}:{platform}"
        run(*SKOPEO_COPY, images.make(f"db-{platform}", platform), target)
        content = run("skopeo", "inspect", "--tls-verify=false", "--raw", target).stdout.encode()
        described = {"mediaType": manifests.MANIFEST, "digest": manifests.digest_of(content), "size": len(content)}
        listed.append(described | {"platform": {"os": "linux", "architecture": platform}})
    index = json.dumps({"schemaVersion": 2, "mediaType": manifests.INDEX, "manifests": listed}).encode()
    url, headers = f"http://{address}/v2/{name}/manifests/15", {"Content-Type": manifests.INDEX}
    httpx.put(url, content=index, headers=headers, trust_env=False).raise_for_status()
    return manifests.digest_of(index)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return Images(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("source"), needs_login=False) as address:
        yield address


@pytest.fixture(scope="module")
def shop(tmp_path_factory, key, images, source):
    """The recipe of docs/images.md, built and installed. `ids` has the digest of each image's config."""
    made = Project(tmp_path_factory.mktemp("shop") / "my shop 商店", key)
    origins = {
        f"{source}/team/gateway:2.1": f"docker://{source}/team/gateway:2.1",
        f"{source}/team/db:15": f"docker://{source}/team/db:amd64",
        "docker.io/library/worker:1": f"docker-archive:{made.folder}/worker.tar",
    }
    run(*SKOPEO_COPY, "-f", "v2s2", images.make("gateway"), f"docker://{source}/team/gateway:2.1")
    run(*SKOPEO_COPY, images.make("worker"), f"docker-archive:{made.folder}/worker.tar:worker:1")
    digest = publish_for_two_platforms(images, source, "team/db")
    write(made.folder / "compose.yaml", COMPOSE.format(address=source, digest=digest))
    write(made.folder / ".env", b"\xef\xbb\xbfDB_TAG='15'  # the version\r\n")
    write(made.recipe, blocks("docs/images.md", "yaml")[0].replace("registry.example", source))
    dead_end = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{free_port()}")  # never Docker Hub
    made.build("--cache", made.folder.parent / "cache", env=dead_end)
    made.install()
    made.ids = {name: inspect(origin, "--raw")["config"]["digest"] for name, origin in origins.items()}
    return made


@contextmanager
def engines():
    """A podman store, a containerd and a dockerd of the test's own. Gives the variables that select them."""
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))  # a socket's path must be short
        storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/podman"\nrunroot = "{folder}/podman-run"'
        podman = f'[engine]\ntmp_dir = "{folder}/podman-tmp"\nevents_logger = "none"\ncgroup_manager = "cgroupfs"'
        env = {
            "CONTAINERS_STORAGE_CONF": str(write(folder / "storage.conf", storage)),
            "CONTAINERS_CONF": str(write(folder / "containers.conf", podman)),
            "CONTAINERD_ADDRESS": f"{folder}/containerd.sock",
            "CONTAINERD_SNAPSHOTTER": "native",
            "DOCKER_HOST": f"unix://{folder}/docker.sock",
            "DOCKER_CONFIG": str(folder / "docker-client"),
            "REGISTRY_AUTH_FILE": str(folder / "auth.json"),
        }
        containerd = f"""
            version = 2
            root = "{folder}/containerd"
            state = "{folder}/containerd-run"
            disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
            grpc.address = "{folder}/containerd.sock"
        """
        dockerd = {"data-root": f"{folder}/docker", "exec-root": f"{folder}/docker-run", "pidfile": f"{folder}/pid"}
        dockerd |= {"hosts": [env["DOCKER_HOST"]], "containerd": env["CONTAINERD_ADDRESS"], "storage-driver": "vfs"}
        dockerd |= {"bridge": "none", "iptables": False, "ip-forward": False, "ip-masq": False}
        for command, client in (
            (["containerd", "--config", write(folder / "containerd.toml", containerd)], "ctr"),
            (["/usr/sbin/dockerd", "--config-file", write(folder / "daemon.json", json.dumps(dockerd))], "docker"),
        ):
            server = running.enter_context(subprocess.Popen([*command, "--log-level", "error"]))
            running.callback(server.terminate)

            def answers(server=server, client=client):
                assert server.poll() is None, "the engine ended"
                return run(client, "version", env=env, code=None).returncode == 0

            wait_for(answers)
        yield env


@pytest.fixture(scope="module")
def env():
    with engines() as variables:
        yield variables


def test_the_images_are_in_the_sbom_the_lock_and_the_compose_override(shop, source):
    listed = shop.operate("images", "list", "--json").json["images"]
    assert listed.keys() == shop.ids.keys()
    checks = sealift("inspect", shop.bundle, "--json").json["checks"]
    assert checks["secret scan of container images"]["result"] == "not run"
    assert listed[f"{source}/team/db:15"] == inspect(f"docker://{source}/team/db:amd64")["Digest"]
    sbom = (shop.current / ".sealift/sbom.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    containers = [each for each in json.loads(sbom)["components"] if each["type"] == "container"]
    assert {f"{it['name']}:{it['version']}": f"sha256:{it['hashes'][0]['content']}" for it in containers} == listed
    assert listed[f"{source}/team/gateway:2.1"] in (shop.folder / "sealift.lock").read_text()
    override = yaml.safe_load((shop.current / "container-images/compose.yaml").read_text())["services"]
    assert override["db"] == {"image": f"{source}/team/db:15", "pull_policy": "never"}


@pytest.mark.parametrize("engine", ["docker", "podman", "containerd"])
def test_one_command_loads_them(shop, env, engine):
    shop.operate("images", "load", "--into", engine, env=env)
    if engine == "containerd":
        complete = run("ctr", "-n", "k8s.io", "images", "check", "--quiet", env=env).stdout.split()
        assert sorted(complete) == sorted(shop.ids)
    else:
        found = run(engine, "image", "inspect", "--format", "{{.Id}}", *shop.ids, env=env).stdout.split()
        assert [each[-64:] for each in found] == [each[-64:] for each in shop.ids.values()]


@pytest.mark.parametrize("pusher", ["skopeo", "podman", "docker"])
def test_one_command_pushes_them_to_a_registry_with_a_login(shop, env, source, tmp_path, pusher):
    with registry(tmp_path) as address:
        push = "images", "push", "--to", f"{address}/shop", "--using", pusher, "--insecure"
        assert f"`{pusher} login`" in shop.operate(*push, env=env, code=1).stderr
        user, password = LOGIN.split(":")
        no_tls = [] if pusher == "docker" else ["--tls-verify=false"]
        run(pusher, "login", *no_tls, "-u", user, "--password-stdin", address, input=password.encode(), env=env)
        pushed = shop.operate(*push, "--json", env=env).json["images"]
        for name, config in shop.ids.items():
            there = inspect(f"docker://{address}/shop/{name.partition('/')[2]}", "--raw", "--creds", LOGIN)
            assert there["config"]["digest"] == config
        if pusher == "skopeo":
            name = f"{address}/shop/team/gateway:2.1"
            assert inspect(f"docker://{name}", "--creds", LOGIN)["Digest"] == pushed[name]


def test_the_documented_commands_work(shop, env, tmp_path):
    shutil.copy(shop.bundle, tmp_path / "shop.tar.gz"), shutil.copy(shop.key.public, tmp_path / "release.pub")
    with registry(tmp_path / "registry", needs_login=False) as address:
        ours = {"/opt/shop": "root", "--to harbor.site.example": f"--insecure --to {address}"}
        script = blocks("docs/images.md")[0]
        assert f"{address}/shop/library/worker:1" in run_example(script, tmp_path, ours, env=env)


def test_a_pin_outlives_a_moved_tag_and_a_delta_has_only_the_new_layer(project, images, env, tmp_path):
    def build(version, *options, **how):
        write(project.recipe, f"name: app\nversion: {version}\nimages: [{address}/app]")
        project.bundle = tmp_path / f"{version}.tar.gz"
        return project.build("--cache", tmp_path / "cache", *options, env=env, **how)

    def digests():
        return list(project.operate("images", "list", "--json").json["images"].values())

    with registry(tmp_path / "registry") as address:
        publish, latest = (*SKOPEO_COPY, "--dest-creds", LOGIN), f"docker://{address}/app:latest"
        run(*publish, images.make("first"), latest)
        first = inspect(latest, "--creds", LOGIN)["Digest"]
        assert "run `docker login`" in build(1, code=1).stderr
        login = "login", "--tls-verify=false", "-u", LOGIN.partition(":")[0], "--password-stdin", address
        run("podman", *login, input=LOGIN.partition(":")[2].encode(), env=env)
        build(1), project.install()
        run(*publish, images.make("second"), latest)
        second = inspect(latest, "--creds", LOGIN)["Digest"]
        build(2, "--offline"), project.install()
        assert digests() == [first]
        project.lock("--upgrade")
        build(3)
    delta = tmp_path / "delta.tar.gz"
    sealift("delta", tmp_path / "2.tar.gz", project.bundle, "--key", project.key.private, "-o", delta)
    assert delta.stat().st_size < 50_000 and project.bundle.stat().st_size > 1 << 20
    runtime("install", delta, "--root", project.root, "--no-activate")
    assert digests() == [second]
    project.operate("images", "load", "--into", "podman", env=env)

    layer = max((project.root / "staged/container-images/blobs/sha256").iterdir(), key=lambda it: it.stat().st_size)
    write(layer, b"changed")
    project.operate("images", "load", "--into", "podman", env=env, code=3)


def test_each_kind_of_archive_gives_the_same_image(project, shop, images, env):
    name, folder = "docker.io/library/worker:1", project.folder
    for engine in ("docker", "podman", "containerd"):
        shop.operate("images", "load", "--into", engine, env=env)
    run("docker", "save", "-o", folder / "docker.tar", *shop.ids, env=env)
    run("gzip", folder / "docker.tar")
    run("podman", "save", "-o", folder / "podman.tar", name, env=env)
    run("ctr", "-n", "k8s.io", "images", "export", folder / "ctr.tar", name, env=env)
    run("podman", "save", "--format", "oci-archive", "-o", folder / "oci.tar", name, env=env)
    entries = [{"archive": "docker.tar.gz", "name": "worker:1"}, {"archive": str(images.layout), "name": "x:worker"}]
    entries += [{"archive": f"{kind}.tar", "name": f"x:{kind}"} for kind in ("podman", "ctr", "oci")]
    project.describe(f"images: {json.dumps(entries)}")
    project.build("--cache", folder / "cache"), project.install()
    project.operate("images", "load", "--into", "docker", env=env)
    names = list(project.operate("images", "list", "--json").json["images"])
    layers = run("docker", "image", "inspect", "--format", "{{.RootFS.Layers}}", *names, env=env).stdout.splitlines()
    assert len(layers) == 5 and len(set(layers)) == 1


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("Team/App:1", "expected an image such as"),
        ("compose.yaml", "Write `compose: compose.yaml`"),
        ("{archive: a.tar, image: a}", "exactly one of"),
        ("{archive: absent.tar}", "absent.tar does not exist"),
        ("{archive: config.yaml}", "is not a tar file"),
        ("{archive: cut.tar}", "is damaged or cut short"),
        ("{archive: flipped.tar}", "is damaged"),
        ("{archive: exported.tar}", "`docker export`"),
        ("{archive: arm.tar, name: a}", "is for linux/arm64, but the release is for linux/amd64"),
        ("{archive: arm.tar}", "Give its entry a `name`"),
        ("{compose: built.yaml}", "compose builds docker.io/team/web:latest"),
        ("{archive: good.tar}, {archive: other.tar}", "two different images"),
    ],
)
def test_a_mistake_is_named_without_the_network(tmp_path, key, mistakes, entry, problem):
    write(recipe := mistakes / "recipe.yaml", f"name: app\nversion: 1\nimages: [{entry}]")
    options = "--offline", "--cache", tmp_path / "cache", "--key", key.private, "-o", tmp_path / "app.tar.gz"
    assert problem in sealift("build", recipe, *options, code=2).stderr


@pytest.fixture(scope="module")
def mistakes(tmp_path_factory, images):
    folder = tmp_path_factory.mktemp("mistakes")
    for name in ("good", "other"):
        run(*SKOPEO_COPY, images.make(name), f"docker-archive:{folder}/{name}.tar:app:1")
    run(*SKOPEO_COPY, images.make("arm", "arm64"), f"oci-archive:{folder}/arm.tar")
    good = (folder / "good.tar").read_bytes()
    write(folder / "cut.tar", good[:500_000])
    write(folder / "flipped.tar", good[:500_000] + bytes([good[500_000] ^ 1]) + good[500_001:])
    write(folder / "built.yaml", "services: {web: {build: ., image: team/web}}")
    with tarfile.open(folder / "exported.tar", "w") as archive:
        archive.add(write(folder / "config.yaml", "a: 1"), "etc/config.yaml")
    return folder


def test_a_wrong_command_at_the_site_is_explained(project, shop, env, tmp_path):
    for where in ("harbor", "team/app", "https://harbor.example", "harbor.example/app:1"):
        assert "needs a registry" in project.operate("images", "push", "--to", where, code=2).stderr
    assert "needs the container engine" in shop.operate("images", "load", code=2).stderr
    stopped = env | {"DOCKER_HOST": f"unix://{tmp_path}/none", "LC_ALL": "zh_CN.UTF-8"}
    assert "docker 未能导入镜像" in shop.operate("images", "load", "--into", "docker", env=stopped, code=1).stderr
    project.build(), project.install()
    assert "has no container images" in project.operate("images", "list", code=2).stderr
