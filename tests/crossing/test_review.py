import html
import re

import pytest

import zoo
from support import run, sealift, write

HOSTILE = "</div><script>document.title='run'</script><img src=x>"


@pytest.fixture
def two(project):
    tools = "- {name: close_ticket, endpoint: 'http://127.0.0.1:9000/close', roles: [ROLES], input_schema: {}}"
    bundles = []
    for version, roles, timeout, words in (("1.0", "admin", 30, 4), ("2.0", "admin, user", 60, 5)):
        write(project.payload / "tools.yaml", tools.replace("ROLES", roles))
        write(project.folder / "config.yaml", f"\ufefftimeout: {timeout}\r\nnote: {HOSTILE}\r\n".encode())
        zoo.save_gguf(project.folder / "m.gguf", words=words)
        licence = f"policy: {{licences: {{chat: {'MIT' if words == 4 else 'GPL-3.0-only'}}}}}"
        project.describe(f"models: [{{name: chat, source: m.gguf}}]\n{licence}", version=version)
        project.bundle = project.folder / f"{version}.tar.gz"
        project.build()
        bundles.append(project.bundle)
        write(project.payload / "<b>新.txt", "new")
    return bundles


def test_a_diff_shows_permissions_licences_config_and_files(two):
    shown = sealift("diff", *two).stdout
    for line in (
        r"\+ close_ticket: .*roles: \[admin, user\]",
        r"\+ model chat .*GPL-3.0-only",
        r"\+timeout: 60",
        "新.txt: added",
    ):
        assert re.search(line, shown), shown
    same = sealift("diff", two[0], two[0], "--json").json
    assert not any(same[key] for key in ("facts", "tools", "components", "config", "files", "new_chunk_bytes"))
    assert sealift("inspect", two[1], "--json").json["tools"]["close_ticket"]["roles"] == "[admin, user]"
    sealift("inspect", two[0], "--html", two[0], code=2)


@pytest.mark.slow
def test_the_report_in_a_browser_with_no_network(two, key, tmp_path):
    browser = "unshare", "-rn", "chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/profile"
    for verb, bundles in (("inspect", two[1:]), ("diff", two)):
        sealift(verb, *bundles, "--trust", key.public, "--html", report := tmp_path / "report.html")
        page = run(*browser, "--dump-dom", report.as_uri(), timeout=120).stdout
        text = html.unescape(re.sub(r"<[^>]*>", "", page))
        assert HOSTILE in text and key.fingerprint in text and "close_ticket" in text
        assert "<svg" in page and not re.search(r"<(script|img|link|b)\b|url\(", page)
    run(*browser, f"--print-to-pdf={tmp_path}/report.pdf", report.as_uri(), timeout=120)
    assert 1 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 3
