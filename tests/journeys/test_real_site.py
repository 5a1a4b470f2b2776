"""Sign-in, documents, a chat client and imported tools together, from an installed bundle with no network.

The site's system is Mozilla's Kinto, and the tools come from its own OpenAPI file.
"""

import sys
from pathlib import Path

import httpx
import pytest
import yaml

import kinto_server
from doc_examples import OFFLINE, blocks
from identity_provider import identity_provider
from support import REPOSITORY, agent, run, sealift, write

pytestmark = [pytest.mark.slow, pytest.mark.large_model]

CONFIG = """
    model_path: models/chat.gguf
    embedding_model_path: models/embedding.gguf
    workers: 1
    collections:
      finance: {roles: [finance], description: 财务制度：差旅、住宿、餐费和交通的报销标准}
      hr: {roles: [hr], description: 人事制度：假期、补贴和培训}
"""


def test_a_day_at_a_site(tmp_path, key, frozen):
    kinto_server.install(tmp_path / "kinto")
    with identity_provider(tmp_path) as provider, kinto_server.serving(tmp_path / "kinto", provider) as kinto:
        write(tmp_path / "kinto.json", httpx.get(f"{kinto}/__api__").content)
    write(tmp_path / "config.yaml", CONFIG)
    only = "--only", "get_records", "--only", "create_record"
    as_the_user = "--user-token", "exchange", "--token-audience", "erp"
    imported = agent("import", "openapi", tmp_path / "kinto.json", "--url", "${erp_url}", *only, *as_the_user)
    reviewed = imported.stdout.replace("approval: required", "approval: required\n  approvers: [finance-approver]")
    write(tmp_path / "tools.yaml", reviewed)

    recipe = yaml.safe_load(blocks("docs/knowledge.md", "yaml")[1])
    recipe["models"][0]["quality"] = False
    recipe["settings"] = {"erp_url": {"type": "url", "required": True, "example": "http://erp.example/v1"}}
    recipe |= {"target": {"base": "centos7", "cpu": "x86-64-v3"}}
    write(tmp_path / "recipe.yaml", yaml.safe_dump(recipe))
    sealift("build", tmp_path / "recipe.yaml", "--key", key.private, "-o", tmp_path / "bundle.tar.gz")

    script = Path(__file__).with_name("a_day_at_a_site.py")
    done = run(
        *OFFLINE,
        sys.executable,
        script,
        frozen,
        key.public,
        cwd=tmp_path,
        env={"PYTHONPATH": str(REPOSITORY / "tests")},
    )
    print(done.stdout)
