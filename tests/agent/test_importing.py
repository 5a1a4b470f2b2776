"""Tools from an OpenAPI file and from an MCP server: they are valid, they work, and writes need an approval."""

import copy
import json
import shutil
import socket
import threading
from typing import Annotated
from urllib.parse import parse_qs

import pytest
import uvicorn
import yaml
from fastapi import FastAPI, Header, Query
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from agents import MCP_SERVER, Site
from doc_examples import blocks, run_example
from sealift_agent import config
from sealift_agent.errors import UsageError
from sealift_agent.importing import openapi
from sealift_agent.importing.drafts import Drafts
from sealift_agent.importing.openapi_document import OpenApiDocument
from sealift_agent.skills.catalog import Catalog
from support import agent, write
from tool_clients import call

SWAGGER = """
swagger: 2.0
info: {title: 工单 ERP}
basePath: /api
securityDefinitions: {key: {type: apiKey, in: header, name: api_key}, old: {type: apiKey, in: query, name: k}}
paths:
  /tickets/{path}:
    parameters: [{name: path, in: path, type: string}]
    get:
      operationId: 查询
      summary: "Read it\\n- name: injected"
      parameters:
      - {name: open, in: query, type: string, enum: [yes, no, 007, 2026-01-31, "1e5"]}
      - {name: ids, in: query, type: array, items: {type: integer}}
      responses: {200: {schema: {$ref: '#/definitions/Ticket'}}}
    patch:
      operationId: update ticket
      parameters: [{name: body, in: body, schema: {allOf: [$ref: '#/definitions/Ticket', required: [title]]}}]
    post:
      operationId: attach
      parameters: [{name: scan, in: formData, type: file}, {name: note, in: formData, type: string, format: path}]
  /tickets/deleteAll: {get: {operationId: wipe}}
  /bulk: {put: {operationId: bulk, security: [key: []], parameters: [{name: b, in: body, schema: {type: array}}]}}
  /soap: {post: {consumes: [text/xml], parameters: [{name: b, in: body, schema: {}}]}}
  /old: {get: {security: [old: []]}, head: {}, put: {deprecated: true}}
  /pdf: {get: {produces: [application/pdf], responses: {200: {schema: {type: file}}}}}
  "/far\\n- name: injected": {post: {parameters: [$ref: 'common.yaml#/p']}}
definitions:
  Ticket:
    required: [id]
    properties:
      id: {type: integer, readOnly: true}
      title: {type: string, pattern: '^\\p{L}+$'}
      private: {type: boolean, default: false}
      parent: {$ref: '#/definitions/Ticket'}
"""


def imported(site, content, url="http://127.0.0.1:9", **options):
    drafts = Drafts(config.load(site.config), {}, [], [])
    document = OpenApiDocument(write(site.folder / "接口 1.yaml", content))
    openapi.import_operations(document, openapi.Options(url, {}, options), drafts)
    site.tools(drafts.text("a file"))
    return drafts, Catalog(config.load(site.config)).tools


def test_swagger_2(site, backend):
    site.configure("allowed_input_paths: ['./scan.pdf']")
    drafts, tools = imported(site, SWAGGER, backend.url)
    needs_approval = {name: tool.needs_approval for name, tool in tools.items()}
    assert needs_approval == {"get_tickets_path": False} | dict.fromkeys(
        ["update_ticket", "attach", "wipe", "bulk"], True
    )
    assert list(tools["bulk"].secret_headers) == ["api_key"] and tools["bulk"].body_from == "body"
    reasons = ["text/xml", "credentials", "method HEAD", "deprecated", "answer is a file", "another file"]
    assert all(reason in each["reason"] for reason, each in zip(reasons, drafts.left_out, strict=True))
    assert "cannot read the pattern" in drafts.text("")

    for choice in ("no", "007", "2026-01-31", "1e5"):
        call(site, "get_tickets_path", path="T 1", open=choice, ids=[1, 2])
        assert parse_qs(backend.requests[-1].query) == {"open": [choice], "ids": ["1,2"]}
    assert backend.requests[-1].path == "/api/tickets/T%201"
    assert call(site, "update_ticket", path="1", title="a", parent={}) is not None
    assert call(site, "update_ticket", path="1", title="a", id=2).code == "invalid_arguments"
    call(site, "attach", path="1", scan=str(write(site.folder / "scan.pdf", "%PDF")), note="config.yaml")
    sent = backend.requests[-1].body
    assert b"%PDF" in sent and b"\r\n\r\nconfig.yaml\r\n" in sent and sent.count(b"filename=") == 1


class Change(BaseModel):
    title: str | None = None
    priority: int = 3


def test_the_openapi_3_1_of_a_real_framework_reads_and_writes_that_server(site):
    api = FastAPI()

    @api.get("/tickets/{number}", operation_id="get_ticket")
    def read(number: int, x_tenant: Annotated[str, Header()], tags: Annotated[list[str] | None, Query()] = None):
        return {"number": number, "tenant": x_tenant, "tags": tags}

    @api.patch("/tickets/{number}", operation_id="change_ticket")
    def change(number: int, change: Change, notify: bool = True):
        return change.model_dump(exclude_unset=True) | {"notify": notify}

    server = uvicorn.Server(uvicorn.Config(api, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=[[listening]])
        thread.start()
        try:
            _, tools = imported(site, json.dumps(api.openapi()), f"http://127.0.0.1:{listening.getsockname()[1]}")
            found = call(site, "get_ticket", number=7, tags=["a", "文"], **{"x-tenant": "hr"})
            assert found == {"number": 7, "tenant": "hr", "tags": ["a", "文"]}
            assert call(site, "change_ticket", number=7, title="a", notify=False) == {"title": "a", "notify": False}
            assert [tool.needs_approval for tool in tools.values()] == [False, True]
        finally:
            server.should_exit = True
            thread.join()


def test_the_users_own_token_replaces_the_shared_secret(site):
    tools = yaml.safe_load(imported(site, SWAGGER)[0].text(""))
    assert [tool["name"] for tool in tools if "secret_headers" in tool] == ["bulk"]
    words = "import", "openapi", site.folder / "接口 1.yaml", "--url", "${erp}", "--user-token", "forward", "--json"
    tools = yaml.safe_load(agent(*words, "--role", "hr").json["yaml"])
    assert all(tool["user_token"] == "forward" and "secret_headers" not in tool for tool in tools)
    assert (tools[0]["endpoint"], tools[0]["roles"]) == ("${erp}/tickets/{path}", ["hr"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(site, encoding):
    assert len(imported(site, SWAGGER.replace("\n", "\r\n").encode(encoding))[1]) == 5


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("<html>Swagger UI</html>", "is not a Swagger 2 or OpenAPI 3 file"),
        ('{"openapi": "3.0.0",\n}', "line 2"),
        (SWAGGER.encode("gbk"), "Save it as UTF-8"),
        ("a: " + "[" * 200, "levels deep"),
        ("a: &a [*a]", "100 levels"),
        ("openapi: 3.1.0\nservers: [url: /v1]", "Give it with --url"),
        ("openapi: 3.1.0\npaths:\n\t/a: {}", "1.yaml:3: .* not tabs"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_imported(site, content, expected):
    with pytest.raises(UsageError, match=expected):
        imported(site, content, None)


WORDS = ["$ref", "#", "#/paths", "#/definitions/Ticket", "type", "object", "file", "in", "body", "properties", "{a}"]
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2),
    max_leaves=4,
)
AS_JSON = json.loads(json.dumps(yaml.safe_load(SWAGGER), default=str))


@given(data=st.data())
def test_whatever_is_wrong_in_a_file_only_valid_tools_come_out(tmp_path_factory, data):
    holder = content = copy.deepcopy(AS_JSON)
    key = data.draw(st.sampled_from(["paths", "definitions"]))
    while isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 5)):
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
    holder[key] = data.draw(ANYTHING)
    drafts, tools = imported(Site(tmp_path_factory.getbasetemp() / "imported"), json.dumps(content))
    assert list(tools) == [tool["name"] for tool in drafts.tools]
    assert all(tool.needs_approval or tool.method == "GET" for tool in tools.values())


@pytest.mark.slow
def test_the_manuals_commands_and_an_mcp_server_on_the_official_sdk(site):
    write(site.folder / "erp.json", json.dumps(AS_JSON))
    shutil.copy(MCP_SERVER, write(site.folder / "servers/rates.py", ""))
    run_example(blocks("docs/importing.md")[0], site.folder)
    site.tools("".join((site.folder / name).read_text() for name in ("erp-tools.yaml", "rates-tools.yaml")))
    tools = Catalog(config.load(site.config)).tools
    assert list(tools) == ["get_tickets_path", "update_ticket", "attach", "wipe", "rate", "size", "misbehave"]
    assert tools["rate"].needs_approval and call(site, "rate", currency="EUR") == {"rate": 7.8, "for": "ann"}
    again = agent("import", "openapi", "erp.json", "--output", "tools.yaml", cwd=site.folder, code=2)
    assert "tools.yaml exists" in again.stderr


@pytest.mark.parametrize("true", ['"true"', "yes"])
def test_a_switch_as_people_type_it(site, true):
    operation = f"get: {{parameters: [{{name: q, in: query, required: {true}}}]}}, put: {{deprecated: {true}}}"
    _, tools = imported(site, f"openapi: 3.0.0\npaths: {{/a: {{{operation}}}}}")
    assert {name: tool.input_schema["required"] for name, tool in tools.items()} == {"get_a": ["q"]}
