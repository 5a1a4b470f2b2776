"""Each `sh` block of the manual, as it is written."""

import shutil

import pytest

import sample_models
from doc_examples import OFFLINE, blocks, run_example
from services import Service
from support import PROGRAMS, REPOSITORY, run, sealift, write

pytestmark = pytest.mark.slow

# How many blocks each page has. A new one needs a line here, and a test.
HERE = {"agent": 1, "crossing": 3, "models": 1, "operating": 3, "review": 1, "trust": 3, "fleets": 2}
HERE |= {"settings": 1, "diagnostics": 1, "building": 1, "users": 1}
ELSEWHERE = {"importing": 1, "hosts": 1, "images": 1, "kit": 4, "tutorial": 10, "verify-by-hand": 1}


def test_no_page_has_a_command_that_is_never_run():
    found = {path.stem: count for path in REPOSITORY.glob("docs/*.md") if (count := len(blocks(path)))}
    assert found == HERE | ELSEWHERE
    english, chinese = (
        [line.partition("#")[0].split() for line in "".join(blocks(page)).splitlines()]
        for page in ("README.md", "README.zh.md")
    )
    assert english == chinese


@pytest.fixture
def desk(project, key):
    """A folder with a key and two releases, by the names that the pages use."""
    shutil.copy(key.private, project.folder / "release.key"), shutil.copy(key.public, project.folder / "release.pub")
    for version in ("1.0", "1.1"):
        project.describe(version=version)
        project.bundle = project.folder / f"app-{version}.tar.gz"
        project.build()
    shutil.copy(project.bundle, project.folder / "app.tar.gz")
    run_example("sealift-runtime install app-1.0.tar.gz --root DIR --trust release.pub", project.folder)
    return project.folder


def test_the_readme_and_the_agents_first_question(tmp_path, frozen):
    application, agent = blocks("README.md", "yaml")
    assert application == (REPOSITORY / "corpus/streamlit/recipe.yaml").read_text()  # which `make corpus` ships
    write(tmp_path / "recipe.yaml", agent)
    write(tmp_path / "config.yaml", "model_path: models/chat.gguf")
    sealift("keygen", "release", "--no-passphrase", cwd=tmp_path)
    staging, far_side = blocks("README.md")[0].splitlines()
    path = {"PATH": f"{frozen.parent}:{PROGRAMS}:/usr/bin:/bin"}
    run_example(f"{staging}\ncp keys/release.pub .\n{far_side}", tmp_path, {"/opt/hello": "ROOT"}, env=path)
    assert "Paris" in run_example(blocks("docs/agent.md")[0], tmp_path, within=OFFLINE, env=path)


def test_deltas_volumes_and_encryption(desk):
    delta, volumes, encryption = blocks("docs/crossing.md")
    assert "1.1" in run_example(delta, desk)
    (desk / "empty").mkdir()
    run_example(volumes, desk, {"/media/usb1": "media", "/media/usb2": "empty", "/media/dvd": "media"})
    run_example(encryption, desk, {"age1...": "$(age-keygen -y host.key)"})


def test_a_first_build(tmp_path):
    done = run_example(blocks("docs/building.md")[0], tmp_path, env={"SEALIFT_PASSPHRASE": "a long passphrase"})
    assert "built app" in done


def test_an_install_an_upgrade_and_a_rollback(tmp_path, key):
    service = Service(tmp_path, key)
    for version in ("1.0", "1.1"):
        service.release(version).rename(tmp_path / f"app-{version}.tar.gz")
    try:
        run_example(blocks("docs/operating.md")[0], tmp_path, {"/opt/app": service.root, "release.pub": key.public})
        status = service.status()
        assert (status["version"], status["running"], len(status["releases"])) == ("1.0", True, 2)
    finally:
        service.operate("stop", code=None)


def test_a_user_is_added(tmp_path):
    write(tmp_path / "config.yaml", "")
    done = run_example(blocks("docs/users.md")[0], tmp_path, {"ROOT/current/env/bin/": "", "ROOT/current/": ""})
    assert {"ann", "user", "approver"} <= set(done.splitlines()[-1].split())


def test_the_runtime_is_compared_and_upgraded(desk, frozen):
    _, compare, upgrade = blocks("docs/operating.md")
    shutil.copytree(frozen.parent, desk / "runtime")
    run_example(compare, desk), run_example(upgrade, desk)
    assert (desk / "DIR/runtime/current/sealift-runtime").exists()


def test_site_values_and_diagnostics(project, key):
    (start_and_settings, values), (install,) = blocks("docs/settings.md", "yaml")[:2], blocks("docs/settings.md")
    write(project.folder / "bin/server", "#!/bin/sh\nexec sleep 60", 0o755)
    write(project.recipe, f"name: app\nversion: 1\nfiles: [bin]\n{start_and_settings}")
    project.bundle = project.folder / "app.tar.gz"
    project.build()
    write(project.folder / "erp_password.txt", "a password")
    template, install = install.splitlines()
    run_example(template, project.folder, {"release.pub": key.public})
    assert "erp_url:" in (project.folder / "site.yaml").read_text()
    write(project.folder / "site.yaml", values)
    run_example(install, project.folder, {"release.pub": key.public, "/opt/app": "root"})
    project.operate("start", "--detach")
    try:
        run_example(blocks("docs/diagnostics.md")[0], project.folder, {"/opt/app": "root"})
    finally:
        project.operate("stop")
    assert "erp_url" in (project.folder / "support.txt").read_text()


def test_trust_roots_signatures_and_reviews(desk):
    root, signatures, hsm = blocks("docs/trust.md")
    run_example("for n in a b c y z; do sealift keygen $n --dir . --no-passphrase; done; cp release.pub x.pub", desk)
    run_example(root + signatures, desk)
    run_example(
        "for each in app-1.?.tar.gz; do sealift sign $each --key y.key; done\n" + blocks("docs/review.md")[0], desk
    )
    assert all((desk / name).stat().st_size for name in ("app.sig", "report.html", "changes.html"))
    (desk / "tokens").mkdir()
    env = {
        "SOFTHSM2_CONF": str(write(desk / "hsm", f"directories.tokendir = {desk}/tokens")),
        "SEALIFT_PASSPHRASE": "4711",
    }
    run("softhsm2-util", "--init-token", "--free", "--label", "TOKEN", "--pin", "4711", "--so-pin", "0815", env=env)
    run_example(hsm, desk, {"/path/to/module.so": "/usr/lib/softhsm/libsofthsm2.so"}, env=env)


def test_model_signatures(project):
    sample_models.save_folder(project.folder / "zoo"), sample_models.save_gguf(project.folder / "m.gguf")
    models = "{name: embed, source: zoo, model_sig: true}, {name: chat, source: m.gguf, model_sig: true}"
    project.describe(f"models: [{models}]")
    project.deliver()
    done = run_example(blocks("docs/models.md")[0], project.current, {"release.pub": project.key.public})
    assert done.count("Verification succeeded") == 2


def test_the_playbook(tmp_path, key, frozen):
    """On this host and as this user, so the inventory turns `--become` and systemd off. test_fleets has the push."""
    service = Service(tmp_path, key)
    shutil.copy(service.release("1"), tmp_path / "app.tar.gz")
    (tmp_path / "runtime").symlink_to(frozen.parent), (tmp_path / "deploy").symlink_to(REPOSITORY / "deploy")
    local = f"ansible_connection=local ansible_become=False ansible_python_interpreter={PROGRAMS}/python"
    write(tmp_path / "hosts", f"here {local} sealift_service=False sealift_trust={key.public}")
    env = {"ANSIBLE_HOME": str(tmp_path / "ansible"), "LC_ALL": "C.UTF-8"}
    try:
        run_example(blocks("docs/fleets.md")[1], tmp_path, {"/opt/app": service.root}, env=env)
        assert service.status()["health"] == "well"
    finally:
        service.operate("stop", code=None)
