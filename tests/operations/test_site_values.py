"""One bundle for every site: the values that a site gives, within the bounds that were signed."""

import json
import os
import stat

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sealift_runtime.errors import UsageError
from sealift_runtime.format.documents import Release
from sealift_runtime.format.operation import PLAIN, expand
from sealift_runtime.format.settings import Setting
from sealift_runtime.settings import inputs, template
from sealift_runtime.settings.secret_store import Redactor
from support import Project, run, runtime, sealift, wait_for, write

PASSWORD = "S3cr3t 密码 $(id)"
SHOW = """#!/bin/sh
printf '%s\\n' "arg=$2" "erp=$ERP_URL" "password=$DB_PASSWORD" "dsn=$DSN" "token=$(cat "$TOKEN_FILE")"
cat "$SEALIFT_CONFIG" "$SEALIFT_VALUES"
[ "$2" != stay ] || { touch "$SEALIFT_RUN_DIR/heartbeat"; exec sleep 300; }
"""
RECIPE = """
env: {DSN: "db://app:${db_password}@${db_host}", CACHE: "${SEALIFT_STATE_DIR}/$${db_host}"}
health: {heartbeat: true}
settings:
  db_host: {type: text, required: true, description: The database server}
  db_password: {type: secret, required: true, env: DB_PASSWORD}
  token: {type: secret, as_file: true, env: TOKEN_FILE}
  erp_url: {type: url, env: ERP_URL, default: "https://erp.test.example", hosts: ["*.example", 10.0.0.0/8]}
  mail.password: {type: secret}
  mail.to: {type: list}
  groups: {type: map, choices: [user, admin]}
  folder: {type: path}
"""
CONFIG = "mail:\n  password: change me\n  to:\n  - a@example.org\n  # and others\ngroups: {}\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory, key):
    made = Project(tmp_path_factory.mktemp("site values"), key)
    write(made.payload / "bin/run.sh", SHOW, 0o755)
    write(made.folder / "config.yaml", CONFIG)
    made.describe(RECIPE, start='[bin/run.sh, --db, "${db_host}"]')
    made.build()
    return made


@pytest.fixture
def site(built, tmp_path):
    built.root = tmp_path / "root"
    write(tmp_path / "password.txt", f"\ufeff{PASSWORD}\r\n")
    built.values = write(tmp_path / "site.yaml", "db_host: stay\ndb_password: {file: password.txt}\n")
    built.set_up = lambda *options, **how: built.operate(
        "install", built.bundle, "--trust", built.key.public, "--values", built.values, *options, **how
    )
    yield built
    built.operate("stop", code=None)


def test_values_reach_the_application_as_text(site, tmp_path):
    values = """
    db_host: "a b; $(id) ${db_password}"
    db_password: {file: password.txt}
    token: {file: password.txt}
    mail: {to: [b@example.org, 3.10], password: {file: password.txt}}
    groups: {财务: [user, admin]}
    folder: data
    """
    write(site.values, values)
    site.set_up()
    arg, erp, password, dsn, token, *config, typed = (
        site.operate("start").stdout.replace('data"{', 'data"\n{').splitlines()
    )
    assert (arg, erp) == ("arg=a b; $(id) ${db_password}", "erp=https://erp.test.example")
    assert (password, token) == (f"password={PASSWORD}", f"token={PASSWORD}")
    assert dsn == f"dsn=db://app:{PASSWORD}@a b; $(id) ${{db_password}}"
    assert yaml.safe_load("\n".join(config)) == {
        "mail": {"password": PASSWORD, "to": ["b@example.org", "3.10"]},
        "groups": {"财务": ["user", "admin"]},
        "folder": str(tmp_path / "data"),
    }
    assert json.loads(typed)["groups"] == {"财务": ["user", "admin"]}


def test_every_missing_or_wrong_value_is_listed_before_anything_is_installed(site):
    missing = site.install(code=2).json["problems"]
    assert [line.split()[0] for line in missing] == ["db_host", "db_password"]
    write(site.values, "db_hots: x\nerp_url: https://erp.example.evil.org\ndb_password: hunter2\ngroups: {a: root}")
    refusal = site.set_up(code=2).stderr
    for words in (
        "site.yaml:1: db_hots",
        "Did you mean db_host",
        "site.yaml:2: erp_url",
        "{file: PATH}",
        "user, admin",
    ):
        assert words in refusal
    assert "hunter2" not in refusal and not site.root.exists()


def test_the_template_can_be_filled_in_before_the_first_install(site):
    text = runtime("config", "template", site.bundle, "--trust", site.key.public).stdout
    assert "REQUIRED. The database server" in text and '# erp_url: "https://erp.test.example"' in text
    write(site.values, text.replace("\ndb_host:", "\ndb_host: 3.10").replace("db_password.txt", "password.txt"))
    site.set_up()
    write(site.values, site.operate("config", "template").stdout)
    site.operate("config", "set", "--values", site.values)
    assert site.operate("start").stdout.startswith("arg=3.10\n")
    assert "db_host is required" in site.operate("config", "unset", "db_host", code=2).stderr


def test_a_secret_is_only_ever_in_files_that_the_service_alone_can_read(site, tmp_path):
    site.set_up()
    site.operate("start", "--detach")
    assert "command line" in site.operate("config", "set", "db_password=hunter2", code=2).stderr
    said = [site.operate("config", "set", "mail.password", input=b"typed S3cr3t\n")]
    pid = site.operate("status", "--json").json["pid"]
    site.operate("config", "set", f"db_password=@{tmp_path / 'password.txt'}")
    assert site.operate("status", "--json").json["pid"] == pid  # the same secret again changes nothing

    wait_for(lambda: 'password: "[redacted]"' in (site.root / "logs/application.log").read_text())
    said += [site.operate(*command, code=None) for command in (["status", "--json"], ["config", "show"], ["doctor"])]
    said += [site.operate("config", "diff"), site.operate("config", "template")]
    site.operate("support", "-o", site.root / "support.txt")
    assert not any("S3cr3t" in each.stdout + each.stderr for each in said)
    holders = [path for path in site.root.rglob("*") if path.is_file() and b"S3cr3t" in path.read_bytes()]
    assert {(path.parent.name, stat.S_IMODE(path.stat().st_mode)) for path in holders} == {
        ("secrets", 0o400),
        ("run", 0o400),
    }

    site.operate("config", "unset", "mail.password")
    assert len(os.listdir(site.root / "secrets")) == 1
    site.operate("uninstall", "--purge")
    assert sorted(os.listdir(site.root)) == [".sealift-root", "support.txt"]


def test_values_wait_with_a_staged_release_and_come_with_an_unpacked_one(site, tmp_path):
    write(site.values, "db_host: staged\ndb_password: {file: password.txt}\n")
    site.set_up("--no-activate")
    site.operate("activate")
    assert f"arg=staged\nerp=https://erp.test.example\npassword={PASSWORD}" in site.operate("start").stdout

    (folder := tmp_path / "by tar").mkdir()
    run("tar", "-xzf", site.bundle, "-C", folder)
    start = "start", "--root", tmp_path / "r", "--unpacked", folder, "--trust", site.key.public
    assert f"password={PASSWORD}" in runtime(*start, "--values", site.values).stdout
    assert "db_host is required" in runtime(*start, code=2).stderr


def test_an_older_runtime_refuses_the_bundle_and_still_takes_a_plain_one(built, app):
    def requires(project):
        envelope = run("tar", "-xzOf", project.bundle, ".sealift/release.dsse.json").json
        return json.loads(run("base64", "-d", input=envelope["payload"].encode()).stdout)["requires"]

    assert (requires(built), requires(app)) == (["site-values"], [])


def test_an_upgrade_goes_back_when_a_dependency_stops_working(service, tmp_path):
    def release(version, address):
        checks = f"checks: {{model: [/usr/bin/test, -e, '{address}'], erp: [/usr/bin/test, -e, /never]}}"
        return service.release(version, more=checks)

    service.operate("install", release("2", tmp_path))
    refusal = service.operate("install", release("3", tmp_path / "typo"), code=1).stderr
    assert "model worked before the change" in refusal and "erp" not in refusal
    assert (service.status()["version"], service.status()["health"]) == ("2", "well")
    service.operate("install", service.bundle, "--despite", "dependencies")


def test_the_release_can_refuse_a_combination_of_values(project):
    write(
        project.payload / "bin/validate",
        '#!/bin/sh\n[ "$1" != 0.0.0.0 ] || { echo give a certificate; exit 1; }',
        0o755,
    )
    project.describe("settings: {host: {type: text, default: localhost}}\nvalidate: [bin/validate, '${host}']")
    project.build()
    project.install()
    assert "give a certificate" in project.operate("config", "set", "host=0.0.0.0", code=2).stderr
    assert project.operate("config", "show", "--json").json["settings"]["host"]["value"] == "localhost"


@pytest.mark.parametrize(
    ("start", "more", "words"),
    [
        ("[bin/run.sh]", "env: {A: '${DB_PASSWORD}'}", "${DB_PASSWORD} is not a setting"),
        ("[bin/run.sh, '${a}']", "settings: {a: {type: secret}}", "anyone can read a command line"),
        ("[sh, -ec, 'echo ${a}']", "settings: {a: {type: text}}", "could run as code"),
        ("[bin/run.sh]", "settings: {a: {type: text, env: A, restart: false}}", "only at a restart"),
        ("[bin/run.sh]", "settings: {a: {type: url, env: A, default: 'http://x', hosts: [y]}}", "on the hosts y"),
    ],
)
def test_a_placeholder_that_could_not_work_fails_on_staging(project, start, more, words):
    project.describe(more, start=start)
    assert words in project.build(code=2).stderr


def test_a_shell_script_keeps_its_own_variables(project):
    project.describe(
        "settings: {a: {type: text, env: a, default: $(id)}}", start="""[sh, -c, 'b=1; echo "${a}${b}" "$0"', '${a}']"""
    )
    assert project.deliver() == "$(id)1 $(id)\n"


@pytest.mark.slow
def test_the_rehearsal_gives_required_values(project):
    settings = "settings:\n  url: {type: url, required: true, env: U, example: 'http://erp.test'}"
    settings += "\n  password: {type: secret, required: true, env: P}"
    project.describe(f"""{settings}\nsmoke: [{{run: [sh, -c, 'test -n "$P" && echo "$U"'], expect: erp.test}}]""")
    project.build()
    assert sealift("inspect", project.bundle, "--json").json["checks"]["rehearsal"]["result"] == "passed"


BOUNDED = Setting("url", hosts=("*.bank.example", "10.0.0.0/8", "fd00::/8", "erp"))


@pytest.mark.parametrize(
    "url",
    [
        "http://erp",
        "https://A.b.BANK.example.:8443/x?y=1#z",
        "postgresql://app@10.1.2.3,[fd00::1]:5432/db?sslmode=require",
    ],
)
def test_a_url_within_its_bounds_is_allowed(url):
    assert BOUNDED.allows(url)


@pytest.mark.parametrize(
    "url",
    """http://bank.example http://evilbank.example http://erp.evil.org http://erp@evil.org http://evil.org#@erp
    http://evil.org\\@erp http://evil.org/@erp http://10.0.0.1.evil.org http://010.0.0.1 http://erp:99999 http://u:pw@erp
    postgresql://erp,evil.org/db postgresql://erp/db?host=evil.org postgresql://erp/db?%68ost=evil.org postgresql:///db
    postgresql://erp/db?password=x erp:80""".split(),  # noqa: SIM905
)
def test_a_url_outside_its_bounds_is_refused(url):
    assert not BOUNDED.allows(url)


TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
STRUCTURES = st.recursive(
    TEXT | st.integers(-99, 99) | st.booleans(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=5,
)


@given(TEXT, st.lists(STRUCTURES, max_size=3))
def test_a_template_gives_back_the_values_that_it_was_made_from(tmp_path, text, items):
    operation = PLAIN._replace(settings={"a": Setting("text"), "b.c": Setting("list")})
    values = {"a": text, "b.c": json.dumps(items, ensure_ascii=False)}
    if not operation.problems(values):
        release = Release("app", "1", [], {}, 1, None, None, {}, operation=operation)
        assert inputs.from_file(operation, write(tmp_path / "v", template.render(release, values).encode())) == values


@given(st.binary(max_size=40) | st.text("a: [{-&*!\n}],'", max_size=30).map(str.encode))
def test_any_values_file_is_read_or_refused_with_a_message(tmp_path, content):
    operation = PLAIN._replace(settings={"a": Setting("map")})
    try:
        assert not operation.problems(inputs.preview({}, inputs.from_file(operation, write(tmp_path / "v", content))))
    except UsageError as error:
        assert str(tmp_path / "v") in error.message


@given(TEXT)
def test_a_value_is_never_expanded_again(value):
    assert expand("${a}|$${a}", {"a": f"{value}${{b}}", "b": "no"}) == f"{value}${{b}}|${{a}}"


@given(st.lists(st.sampled_from([b"se", b"cr", b"et", b"x", b"\n", b"secret"]), max_size=12))
def test_a_secret_is_redacted_however_the_output_is_cut(pieces):
    redactor = Redactor(["secret"])
    assert b"".join(map(redactor.feed, [*pieces, b""])) == b"".join(pieces).replace(b"secret", b"[redacted]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_with_tabs_and_escapes(tmp_path, encoding):
    operation, text = PLAIN._replace(settings={"a": Setting("text")}), "𠮷\t\\ud842\\udfb7"
    saved = write(tmp_path / "v", json.dumps({"a": text}, indent="\t").encode(encoding))
    assert inputs.from_file(operation, saved) == {"a": text}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: /b\nc：d\ne: f", "Line 2 has a full-width colon"),
        ("a:\xa0/b", "Line 1 has"),
        ("a: ~nobody-x/data", "expected an absolute path"),
        ("m: {{name}}", "in place of a key"),
    ],
)
def test_a_mistake_in_a_values_file_is_named(tmp_path, text, words):
    with pytest.raises(UsageError) as refusal:
        inputs.from_file(
            PLAIN._replace(settings={"a": Setting("path"), "m": Setting("map")}), write(tmp_path / "v", text)
        )
    assert words in f"{refusal.value} {refusal.value.remedy}"
