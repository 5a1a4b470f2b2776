"""A kit, used at a site that has no network, no Python and nothing of the staging host's."""

import glob
import os
import shlex
import shutil
import sys

import pytest

from doc_examples import OFFLINE, blocks
from sealift.cache import Cache
from support import REPOSITORY, make_key, run, sealift, write
from wheels import native_sdist, source_project, wheel

pytestmark = pytest.mark.slow

SKILL = """
    name: capital
    description: Name a capital.
    steps: [{model: "What is the capital of France?", output: answer}]
    result: "{{answer}}"
"""
ASK = """
    token=$(app/current/env/bin/sealift-agent user add ann --role user --config app/current/config.yaml)
    sealift-runtime start --root app --detach
    ask() {
        curl -sS -H "Authorization: Bearer $token" --json '{"skill_name": "capital"}' http://127.0.0.1:8000/execute
    }
    ask > before.json
"""


def at_the_site(folder, frozen, script, code=0):
    """Every Python of this host is hidden, and so are the checkout and the build cache."""
    folders = ("/usr/bin", "/usr/local/bin", os.path.dirname(os.path.realpath(sys.executable)))
    pythons = {os.path.realpath(path) for each in folders for path in glob.glob(f"{each}/python*")}
    hide = [["mount", "--bind", "/dev/null", path] for path in pythons]
    hide += [["mount", "-t", "tmpfs", "none", str(path)] for path in (REPOSITORY, Cache().root)]
    hiding = "\n".join([*map(shlex.join, hide), "if python3 -c '' 2> /dev/null; then exit 99; fi"])
    bare = "env", "-i", f"HOME={folder}", f"PATH={folder}/kit/current/bin:{frozen.parent}:/usr/bin:/bin"
    return run(*OFFLINE, *bare, "bash", "-ec", f"{hiding}\n{script}", cwd=folder, code=code)


def test_a_prompt_is_changed_and_installed_from_a_kit(tmp_path, key, frozen):
    """The site runs the commands of docs/kit.md."""
    locks = shutil.ignore_patterns("*.lock", "pylock*")
    project, site = shutil.copytree(REPOSITORY / "recipes/hello", tmp_path / "staging", ignore=locks), tmp_path / "site"
    write(project / "skills/capital/skill.yaml", SKILL)
    write(project / "recipe.yaml", (project / "recipe.yaml").read_text().partition("smoke:")[0])
    signing = "--key", key.private, "--no-rehearsal"
    sealift("build", project, *signing, "-o", site / "hello-1.0.0.tar.gz")
    sealift("kit", project, *signing, cwd=site)
    shutil.rmtree(project)
    shutil.copy(key.public, site / "builders.pub")

    _, set_up, edit, deliver, *_ = blocks("docs/kit.md")
    assert "vi " in edit
    edit = "sed -i s/France/Italy/ hello/skills/capital/skill.yaml; sed -i s/1.0.0/1.0.0+site.1/ hello/recipe.yaml"
    script = "\n".join(["export SEALIFT_PASSPHRASE=secret", set_up, ASK, edit, deliver, "ask > after.json"])
    done = at_the_site(site, frozen, script)
    assert "Paris" in (site / "before.json").read_text() and "Rome" in (site / "after.json").read_text()
    assert "rehearsing on glibc 2.17 with no network" in done.stderr
    assert (site / "change.tar.gz").stat().st_size < 200_000


def test_a_site_adds_a_wheel_edits_a_package_and_is_told_what_the_kit_lacks(project, frozen, tmp_path):
    site = tmp_path / "site"
    modules = "[tool.setuptools]\npy-modules = ['shared']"
    source_project(project.folder.parent / "shared", "shared", {"shared.py": "WORD = 'old'"}, modules)
    write(project.payload / "main.py", "import shared, mine; print(shared.WORD, mine.VERSION)")
    write(project.folder / "notes.txt", "not named by the recipe")
    own_key = make_key(project.folder.parent / "shared/keys")
    project.describe("python: {requirements: [../shared]}\nrehearsal: {skip: test}", start="[main.py]")
    (link := tmp_path / "elsewhere/link").parent.mkdir(), link.symlink_to(project.folder)
    made = sealift("kit", link, "--key", own_key.private, "-o", site / "kit.tar.gz", "--json").json
    assert made["rehearsal"]["status"] == "passed"
    run(frozen, "install", site / "kit.tar.gz", "--root", site / "kit", "--trust", own_key.public)
    carried = {path.name for path in (site / "kit/current/project").rglob("*")}
    assert {"shared.py", "pylock.toml", "test.pub"} <= carried and not {"test.key", "notes.txt"} & carried

    at_the_site(site, frozen, "sealift checkout work; sealift keygen site --no-passphrase")
    recipe = site / "work" / project.folder.name / "recipe.yaml"
    original, lock = recipe.read_text(), f"sealift lock {shlex.quote(str(recipe))}"
    for addition, words in {
        "conda: [jq]": "solving",
        "models: [{name: m, source: 'hf:a/b'}]": "give their path",
    }.items():
        write(recipe, f"{original}\n{addition}")
        refusal = at_the_site(site, frozen, lock, code=1).stderr
        assert "the kit does not have" in refusal and words in refusal

    write(recipe, original.replace("[../shared]", "[../shared, mine], find_links: wheels"))
    wheel(recipe.parent / "wheels", "mine", "2.0")
    write(site / "work/shared/shared.py", "WORD = 'new'")
    deliver = f"""{lock}
        sealift build {shlex.quote(str(recipe))} --key keys/site.key -o app.tar.gz
        sealift-runtime install app.tar.gz --root app --trust keys/site.pub
        sealift-runtime start --root app
    """
    assert at_the_site(site, frozen, deliver).stdout.endswith("new 2.0\n")

    changed = next(site.glob("kit/current/cache/download-*/*"))
    changed.chmod(0o644)
    changed.write_bytes(b"something else")
    assert changed.name in at_the_site(site, frozen, lock, code=3).stderr


@pytest.mark.long_build
def test_a_kit_with_the_converter_a_compiled_package_conda_npm_and_an_image(project, frozen, tmp_path):
    site = tmp_path / "site"
    native_sdist(project.folder / "wheels")
    run("umoci", "init", "--layout", project.folder / "image")
    run("umoci", "new", "--image", f"{project.folder}/image:1")
    write(project.folder / "web/package.json", '{"dependencies": {"ms": "2.1.3"}}')
    write(project.folder / "web/.npmrc", "//npm.example/:_authToken=hunter2\nlegacy-peer-deps=true\n")
    script = "python3 -c 'import native, mine, six' && jq -n 6*7 && node -p \"require('ms')('1s')\""
    write(project.payload / "bin/run.sh", f"#!/bin/sh\n{script}\n", 0o755)
    project.describe("""
        target: {base: centos7, cpu: x86-64-v3}
        python: {requirements: [native], find_links: wheels}
        conda: [jq, six]
        node: {project: web}
        models: [{name: chat, source: 'hf:HuggingFaceTB/SmolLM2-135M-Instruct', quantize: Q8_0, quality: false}]
        images: [{archive: image, name: 'empty:1'}]
    """)
    signing = "--key", project.key.private, "--no-rehearsal"
    sealift("kit", project.recipe, *signing, "--converter", "-o", site / "kit.tar.gz")
    run(frozen, "install", site / "kit.tar.gz", "--root", site / "kit", "--trust", project.key.public)
    assert (site / "kit/current/project/web/.npmrc").read_text() == "legacy-peer-deps=true"
    wheel(site, "mine")
    deliver = r"""
        sealift checkout work && sealift keygen site --no-passphrase && cp mine-*.whl work/wheels
        sed -i 's/Q8_0/Q4_0/; s/\[native]/[native, mine]/' work/recipe.yaml
        sealift lock work
        sealift build work --key keys/site.key -o app.tar.gz
        sealift-runtime install app.tar.gz --root app --trust keys/site.pub
        sealift-runtime start --root app
    """
    done = at_the_site(site, frozen, deliver)
    assert "converting SmolLM2" in done.stderr and "quantizing chat to Q4_0" in done.stderr
    assert done.stdout.endswith("42\n1000\n")


@pytest.mark.parametrize(
    ("more", "extra", "words"),
    [
        ("# https://me:hunter2@index.example/simple", {}, "recipe.yaml:7"),
        ("", {"docs/.netrc": "machine a password hunter2"}, "usually holds credentials"),
        ("python: {find_links: /usr/share}", {}, "a path of this host"),
        ("policy: {vulnerabilities: 'https://osv.example'}", {}, "OSV database"),
        ("target: centos7-aarch64", {}, "on an aarch64 host"),
    ],
)
def test_what_must_not_go_into_a_kit_is_refused(project, more, extra, words):
    project.describe(more)
    added = [f"--add={write(project.folder / name, text).parent}" for name, text in extra.items()]
    refusal = sealift("kit", project.recipe, "--key", project.key.private, *added, cwd=project.folder, code=2).stderr
    assert words in refusal and "hunter2" not in refusal and not list(project.folder.glob("*.tar.gz"))


def test_checkout_needs_a_kit(tmp_path):
    assert "not part of a kit" in sealift("checkout", tmp_path, code=2).stderr
