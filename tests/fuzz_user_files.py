"""More parsers for fuzz_targets.PARSERS: of a project's and a site's files, and of what other systems send."""

import gzip
import hashlib
import io
import json
import shutil
import ssl
import tarfile
import warnings
import zipfile
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from unittest import mock

import httpx
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import ValidationError

import sample_documents
from fuzz_targets import PARSERS, parser, saved, scratch
from sealift import existing_project
from sealift.cache import Cache
from sealift.gitignore import GitIgnore
from sealift.images import compose
from sealift.images.archive import Archive
from sealift.node import project as node_project
from sealift.policy import licences
from sealift.python.project_locks import ProjectLock, related_folders
from sealift.recipe import reader, targets
from sealift.sbom.components import Component
from sealift.service import settings
from sealift_agent import config, values
from sealift_agent.api.openai.requests import CompletionRequest
from sealift_agent.classify.examples import read_examples
from sealift_agent.errors import Failure
from sealift_agent.importing import input_schemas, openapi
from sealift_agent.importing.drafts import Draft, Drafts, UnsupportedError
from sealift_agent.importing.openapi_document import OpenApiDocument
from sealift_agent.knowledge.checking import Checker
from sealift_agent.knowledge.problems import UnreadableError
from sealift_agent.knowledge.readers import formats, ocr
from sealift_agent.knowledge.readers.blocks import Heading, Paragraph
from sealift_agent.knowledge.readers.passages import passages
from sealift_agent.knowledge.terms import hashed_terms
from sealift_agent.model import replies
from sealift_agent.model.chunks import ChunkReader
from sealift_agent.sign_in import jwt
from sealift_agent.skills.catalog import Catalog
from sealift_agent.tools.statements import Statement
from sealift_runtime.backup.layout import Manifest
from sealift_runtime.diagnostics import certificates, log_digest
from sealift_runtime.errors import UsageError
from sealift_runtime.format import fields
from sealift_runtime.format.operation import Health, Operation
from sealift_runtime.format.settings import TYPES, Setting
from sealift_runtime.root import Root
from sealift_runtime.settings import inputs
from support import REPOSITORY

__all__ = ["PARSERS"]


def as_text(data):
    return data.decode(errors="replace")


def recipe_with(folder, keys):
    return reader.read(saved(f"{folder}/recipe.yaml", f"{{name: a, version: 1, start: [a], {keys}}}"))


# What operators give the runtime

SITE = Operation(
    Health(),
    {kind: Setting(kind) for kind in TYPES} | {"erp.url": Setting("url", hosts=("*.example", "10.0.0.0/8"))},
)
VALUES = """integer: 80
number: 2.5
boolean: yes
text: "文 a"
path: ~/data
list: [a, 1, {b: null}]
map: {a: [true]}
secret: {file: secret.txt}
erp:
  url: https://u@a.example:8443,10.0.0.1/x?y=1
"""


def is_storable(changes):
    """What the runtime accepts, the application's own YAML and JSON readers must read as one value."""
    chosen = inputs.preview({}, changes)
    for key in chosen.keys() - SITE.problems(chosen).keys():
        written = SITE.settings[key].to_json_text(chosen[key])
        json.loads(written.encode())
        assert len(yaml.compose(f"a: {written}\nb: 1", yaml.CSafeLoader).value) == 2


@parser(VALUES, json.dumps(yaml.safe_load(VALUES), indent=1))
def site_values(data):
    saved("site/secret.txt", "hunter2")
    is_storable(inputs.from_file(SITE, saved("site/values.yaml", data)))


@parser("integer=80\npath=~/data\nlist=a,b\nmap={a: [1]}\nerp.url=http://[::1]:80/\nurl=a://b", "text\nhello")
def config_set(data):
    words = data.replace(b"\0", b"").decode(errors="surrogateescape").split("\n")  # as a command line has them
    is_storable(inputs.from_words(SITE._replace(settings=SITE.settings | {"secret": Setting("text")}), words))


@parser(fields.encode(Manifest("app", "1.0", "1.0-0123456789ab", 1, "2026-01-01T00:00:00Z", {"a": "b"})._asdict()))
def backup_manifest(data):
    saved("backup/state/a", ""), saved("backup/records/a", "")
    Manifest.read(Root(saved("backup/backup.json", data).parent), Path("backup.tar.gz")).time.encode()


@parser(
    'ERROR x error_code=tool_down y\n  File "/a/current/app.py", line 3, in main\nValueError: private\n'
    "    at main (/a/releases/1/app.py:3:4)\nsealift: the application exited with status 1; private\n"
)
def application_log(data):
    saved("root/current/app.py", "def main(): pass")
    root = Root(saved("root/logs/application.log", data).parent.parent)
    assert "private" not in str(log_digest.of(root).stacks)


def _example_certificate():
    key, name = Ed25519PrivateKey.from_private_bytes(bytes(32)), x509.Name.from_rfc4514_string("CN=agent")
    start = datetime(2026, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, start.replace(year=2060))
    return builder.sign(key, None).public_bytes(Encoding.DER)


@parser(_example_certificate())
def certificate(data):
    pem = ssl.DER_cert_to_PEM_cert(data)
    with warnings.catch_warnings(action="ignore"):  # about serial numbers that the standard forbids
        assert len(list(certificates.check({"tls": saved("cert.pem", pem)}))) == 1


# What a project brings to the build


@parser("port: 80 # why\nlog: {level: info}\nhosts:\n  - a\n  - b\ntitle: |\n  文\n")
def application_config(data):
    saved("app/config.yaml", data)
    listed = "{port: {type: integer}, log.level: {type: text}, hosts: {type: list}, title: {type: text}}"
    settings.locate_all(recipe_with("app", f"config: config.yaml, settings: {listed}"))


@parser(
    'x-a: &a {restart: always}\nservices:\n  db: {<<: *a, image: "r.example:5000/db:${TAG:-${A}1}", build: !reset }\n'
)
def compose_file(data):
    saved("compose/.env", "A=1")
    found = compose.services([saved("compose/compose.yaml", data)])
    assert yaml.safe_load(compose.override(found))["services"].keys() == found.keys()


@parser('# why\nexport A = 3.10 # why\nTAG="v${A}"\nB=$A\n')
def env_file(data):
    saved("env/.env", data)
    compose.services([saved("env/compose.yaml", "services: {a: {image: 'app:${TAG:-1}'}}")])


def _blob(name, content):
    digest = hashlib.sha256(content := content.encode()).hexdigest()
    BLOBS[name] = BLOBS[f"blobs/sha256/{digest}"] = content
    return {"mediaType": name, "digest": f"sha256:{digest}", "size": len(content)}


BLOBS = {}
LAYER = _blob("layer", "files")
IMAGE = _blob("config", json.dumps({"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": [LAYER["digest"]]}}))
LISTED = _blob("image", json.dumps({"config": IMAGE, "layers": [LAYER]}))
LISTED |= {"annotations": {"io.containerd.image.name": "a:1"}, "platform": {"os": "linux", "architecture": "amd64"}}
DOCKER = json.dumps([{"Config": "config", "Layers": ["layer"], "RepoTags": ["r.example/a:1"]}])


def _read_images(path):
    try:
        assert Archive(Cache(Path(scratch().name, "images")), path, "amd64").images(None)
    finally:
        shutil.rmtree(Path(scratch().name, "images"), ignore_errors=True)


@parser(DOCKER, json.dumps({"manifests": [LISTED]}))
def image_manifest(data):
    index = "manifest.json" if data.startswith(b"[") else "index.json"
    for name, content in (BLOBS | {index: data}).items():
        saved(f"{index}/{name}", content)
    _read_images(Path(scratch().name, index))


def _example_image_archive():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in {"manifest.json": DOCKER.encode(), "config": BLOBS["config"], "layer": b"files"}.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()[:4096]


@parser(_example_image_archive(), gzip.compress(_example_image_archive(), mtime=0))
def image_archive(data):
    _read_images(saved("image.tar", data))


@parser("channels: [conda-forge]\ndependencies:\n- python=3.10\n- conda-forge::a=1=h_0\n- pip: [six==1, -r r.txt]\n")
def conda_environment(data):
    saved("conda/environment.yml", data)
    targets.of_recipe(recipe_with("conda", "conda: environment.yml"))


@parser(
    '{"dependencies": {"a": "^1", "@s/b": "https://r.example/b.tgz"}, "lockfileVersion": 3,\n'
    '"packages": {"node_modules/a": {"integrity": "sha512-a", "resolved": "https://r.example/a.tgz", "dev": false}}}'
)
def npm_project(data):
    for name in ("package.json", "package-lock.json", ".npmrc"):
        saved(f"node/{name}", data)
    node_project.require_pinned(node_project.read(recipe_with("node", "node: {project: .}")).lock)


@parser(
    '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["six>=1"]\n'
    'scripts = {a = "a:b"}\n[tool.uv]\nsources = {b = {path = "b"}}\n[build-system]\nrequires = ["hatchling"]\n',
    '[tool.poetry]\nname = "a"\n'
    '[tool.poetry.dependencies]\npython = "^3.9"\nb = {extras = ["c"], platform = "linux"}\n',
)
def pyproject(data):
    folder = saved("pyproject/pyproject.toml", data).parent
    yaml.load(existing_project.recipe_for(folder) or "", yaml.CSafeLoader)
    related_folders(folder)


@cache
def _target():
    return targets.of_recipe(recipe_with("target", "target: centos7"))[0]


@parser(
    '[[package]]\nname = "a"\nversion = "1"\ngroups = ["main"]\nmarkers = "os_name == \'posix\'"\n'
    'files = [{file = "a.whl", hash = "sha256:0"}]\nsource = {type = "legacy", url = "https://r.example"}\n',
    'requires-python = ">=3.9"\n[[packages]]\nname = "a"\nversion = "1"\nindex = "https://r.example"\n'
    'wheels = [{name = "a.whl", hashes = {sha256 = "0"}}]\nvcs = {url = "git@r.example:a", commit-id = "0"}\n',
)
def python_lock(data):
    path = saved("lock/pylock.toml" if b"[[packages]]" in data else "lock/poetry.lock", data)
    lock = ProjectLock(path, path.parent)
    lock.digest(), lock.direct_names(), lock.indexes(), lock.pins(None, _target())


@parser("*.pyc\n!keep[0-9].pyc\n/build/\n**/a/**/b\\ \n")
def gitignore(data):
    folder = saved("git/.gitignore", data).parent
    GitIgnore(folder, folder).ignores(f"{folder}/keep1.pyc", is_dir=False)


@parser("(MIT OR GPL-2.0+) AND Apache-2.0 WITH LLVM-exception", "The MIT License")
def licence(data):
    """A refusal here is a licence that is unknown or denied."""
    licences.enforce([Component("pypi", "a", "1", as_text(data))], ["GPL-*"], {})


# What the agent reads


def _read_document(name, content, damage=()):
    """`damage` has the errors that the reader's process may report as a damaged file. Text is never damaged."""
    try:
        blocks = [each for each in formats.read(name, content) if isinstance(each, Heading | Paragraph)]
    except (UnreadableError, *damage) as error:
        raise UsageError(repr(error)) from error
    for passage in passages(blocks):
        assert passage.text.encode() and "\0" not in passage.text + passage.heading
        hashed_terms(passage.text)


@parser(
    "Chapter 1 Travel\n\nMr. Li pays 2.5 yuan. (It is so!)\n- 差旅费：每天。\n",
    "第一章 总则\n差旅费标准。".encode("gbk"),
)
def text_document(data):
    _read_document("a.txt", data)


@parser('sep=;\ncity;limit\n"a; ""b""";1,5\n')
def csv_document(data):
    _read_document("a.csv", data)


@parser("---\na: b\n---\n# A\n\n> *b* [c](d) `e`\n\n3. f\n   - g\n\n| h | i |\n|---|---|\n| j | <b>k</b> |\n")
def markdown_document(data):
    _read_document("a.md", data)


@parser(
    '<h1>A</h1><div>b<br><ol start="3"><li>c</ol></div><pre>d</pre><p hidden>e</p>'
    '<table><caption>f</caption><tr><th colspan="2">g<tr><td rowspan="2">h<td>i<tr><td>j</table>'
)
def html_document(data):
    _read_document("a.html", data, [RecursionError])  # from lists inside lists


@parser(
    '<d><style styleId="h"><name val="heading 1"/><basedOn val="h"/></style>'
    '<num numId="1"><abstractNumId val="1"/></num>'
    '<abstractNum abstractNumId="1"><lvl ilvl="0"><start val="1"/><lvlText val="%1."/></lvl></abstractNum>'
    '<p><pPr><pStyle val="h"/><numPr><numId val="1"/></numPr></pPr><r><t>A</t><footnoteReference id="2"/></r></p>'
    '<footnote id="2"><t>b</t></footnote>'
    '<tbl><tr><tc><tcPr><gridSpan val="2"/><vMerge/></tcPr><p><t>c</t></p></tc></tr></tbl></d>'
)
def word_document(data):
    parts = {f"word/{name}.xml": data for name in ("document", "styles", "numbering", "footnotes")}
    _read_document("a.docx", sample_documents.archive(parts), [Exception])


@parser((REPOSITORY / "tests/agent/word97.doc").read_bytes())
def word97_document(data):
    _read_document("a.doc", data, [Exception])


def _fill_sheet(workbook):
    (sheet := workbook.add_worksheet()).merge_range("A1:B1", "limit")
    sheet.write_row(1, 0, [2.5, True])


with zipfile.ZipFile(io.BytesIO(sample_documents.excel(_fill_sheet))) as workbook:
    WORKBOOK = {name: workbook.read(name) for name in workbook.namelist() if "theme" not in name}


@parser(WORKBOOK["xl/worksheets/sheet1.xml"])
def excel_sheet(data):
    _read_document("a.xlsx", sample_documents.archive(WORKBOOK | {"xl/worksheets/sheet1.xml": data}), [Exception])


@parser("BT /F 16 Tf 20 200 Td (Rules) Tj /F 9 Tf 0 -20 Td (The limit is-) Tj 0 -11 Td (high.) Tj ET")
def pdf_page(data):
    """OCR is left out, because Tesseract takes seconds for a page."""
    objects = [
        b"<</Pages 2 0 R>>",
        b"<</Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Contents 4 0 R>>",
        b"<<>>stream\nBT /F 9 Tf 20 20 Td (Draft) Tj ET %b\nendstream" % data,
    ]
    body = b"".join(b"%d 0 obj %b endobj\n" % each for each in enumerate(objects, 1))
    with mock.patch.object(ocr, "recognise", return_value=[]):
        _read_document("a.pdf", b"%%PDF-1.4\n%btrailer<</Root 1 0 R>>" % body)


@parser(
    'Title\nid;text;label\n1;"a; ""b""";网络\n',
    '{"text": "a", "label": 1.10}\n{"text": "b", "label": true}\n',
    '[{"text": "a", "label": "b"},\n {"text": "c", "label": 2}]',
    "a: [b, c]\n网络:\n  - d\n",
)
def labelled_examples(data):
    for each in read_examples(saved("examples.csv" if data.startswith(b"Title") else "examples.yaml", data)):
        assert each.text.encode() and each.label.encode()


@cache
def _agent_config():
    return config.load(saved("importing/config.yaml", "state_dir: state"))


SCHEMA = {
    "type": "object",
    "required": ["a"],
    "properties": {"a": {"$ref": "#/definitions/A"}, "path": {"type": "string", "pattern": "^(?<b>c)+$"}},
    "definitions": {"A": {"allOf": [{"items": [{"minimum": 1, "exclusiveMinimum": True, "nullable": True}]}]}},
}
OPENAPI = """openapi: 3.0.3
servers: [{url: "https://{h}.example/api", variables: {h: {default: a}}}]
security: [{key: []}]
paths:
  /a/{id}:
    parameters: [{name: id, in: path, schema: {type: integer}}, {name: q, in: query, schema: {$ref: "#/components/A"}}]
    post: {operationId: add, tags: [a], requestBody: {content: {application/json: {schema: {$ref: "#/components/A"}}}}}
components:
  securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}
  A: {type: object, allOf: [{properties: {b: {type: array, default: []}}, required: [b]}]}
"""
SWAGGER = {
    "swagger": "2.0",
    "host": "a.example",
    "paths": {
        "/a": {"put": {"parameters": [{"name": "f", "in": "formData", "type": "file"}], "responses": {"200": {}}}}
    },
}


def _are_tools(drafts):
    if not drafts.tools:
        raise UsageError("no tool was imported")
    assert len(yaml.load(drafts.text("it").encode(), yaml.CSafeLoader)) == len(drafts.tools)


@parser(OPENAPI, json.dumps(SWAGGER))
def openapi_file(data):
    drafts = Drafts(_agent_config(), {}, [], [])
    openapi.import_operations(OpenApiDocument(saved("api.yaml", data)), openapi.Options(None, {}, {}), drafts)
    _are_tools(drafts)


@parser(json.dumps(SCHEMA))
def mcp_schema(data):
    drafts = Drafts(_agent_config(), {}, [], [])
    try:
        schema = dict(values.parse(data))
    except (ValueError, TypeError) as error:
        raise UsageError("the MCP client refuses this") from error
    with suppress(UnsupportedError):
        keys = {"description": "a", "endpoint": "http://a.example", "approval": "required"}
        drafts.add(Draft("it", "a", keys | {"input_schema": input_schemas.of_mcp_tool(schema, [], is_remote=True)}))
    _are_tools(drafts)


@parser(
    """- {name: get, description: a, method: GET, endpoint: "http://a.example:80/{id}?b=c", read_only: true,
   success_when: {code: 0}, headers: {X-A: b}, input_schema: {properties: {id: {type: integer}}, required: [id]}}
- {name: put, description: a, endpoint: "http://a.example", approval: required, body_template: "<a>{{b}}</a>",
   headers: {Content-Type: text/xml; charset=gbk}, input_schema: {properties: {b: {type: string, pattern: a+}}}}
"""
)
def tools_file(data):
    saved("tools/tools.yaml", data)
    assert Catalog(config.load(saved("tools/config.yaml", "state_dir: state"))).digest


@parser("select e'a\\'', q'[:b]', $x$:c$x$, `d`::int /* :e */ from t where a = :a and b not in (:list); -- :f")
def sql_statement(data):
    for dialect in ("postgresql", "sqlite", "mysql", "oracle"):
        statement = Statement(as_text(data), dialect)
        assert statement.read_only_problem != ""
        assert len(statement.bind({}, "${}".format)[1]) == len(statement.parameters)


@parser('{"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "a", "x": "%s"}]}' % ("A" * 43))
def signing_keys(data):
    try:
        jwt.load_keys(saved("keys.json", data))
    except Failure as failure:
        raise UsageError(failure.message) from failure


@parser(
    '{"model": "a", "stop": ["b"], "response_format": {"type": "json_object"}, "temperature": 0.5,\n'
    '"messages": [{"role": "system", "content": "c"}, {"role": "user", "content": [{"type": "text", "text": "d"}]}]}'
)
def chat_request(data):
    with suppress(ValidationError, Failure):
        request = CompletionRequest.model_validate_json(data)
        request.conversation(), json.dumps(request.answer_fields(), allow_nan=False)


@parser(
    'data: {"choices": [{"delta": {"content": "<think>a</think><tool_call>{}", "tool_calls": [{"index": 0}]},'
    '"logprobs": {"content": [{"token": "a", "logprob": -0.5, "top_logprobs": []}]}}]}\n\ndata: [DONE]\n'
)
def chat_stream(data):
    builder = replies.ReplyBuilder()
    with suppress(Failure):
        chunks = ChunkReader(builder.add)
        chunks.feed(httpx.Response(200, headers={"Content-Type": "text/event-stream"}), data)
        chunks.finish()
    replies.calls_in(builder.reply().text)


@parser("According to [1], the limit is 600 yuan.[1, 2] 上限是六百元【2】。\n1. Yes.")
def cited_answer(data):
    Checker("What is the limit?", ["The limit is 600 yuan.", "上限是六百元。"]).check(as_text(data))
