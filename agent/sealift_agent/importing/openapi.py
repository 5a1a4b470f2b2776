"""Turn each operation of an OpenAPI file into an HTTP tool."""

import re
from typing import Any, NamedTuple

from sealift_agent import values
from sealift_agent.importing import input_schemas
from sealift_agent.importing.drafts import Draft, Drafts, UnsupportedError, as_name, permission_keys, shortened
from sealift_agent.importing.openapi_document import (
    Body,
    OpenApiDocument,
    Operation,
    Parameter,
    as_list,
    as_map,
    is_true,
)
from sealift_agent.schema_drafts import modernise
from sealift_agent.schemas import Json
from sealift_agent.tools import http_check
from sealift_agent.tools.http_spec import PATH_PARAMETER

_JSON = re.compile(r"application/([\w.-]+\+)?json(;.*)?|text/json(;.*)?")
_ANY = ("*/*", "application/*", "application/*+json")
_BINARY = re.compile(
    r"(image|audio|video|font)/.*|application/(octet-stream|pdf|g?zip|x-tar|msword|vnd\.(ms-|openxml).*)"
)
_MAX_DEPTH = 20  # of allOf
# Older systems change things on a GET. These words are verbs that are seldom the name of a thing.
_WRITING_VERBS = {"add", "approve", "cancel", "clear", "close", "create", "del", "delete", "disable", "edit"} | {
    *("enable", "exec", "execute", "insert", "kill", "login", "logout", "modify", "pay", "publish", "reject"),
    *("remove", "reset", "restart", "revoke", "save", "send", "set", "shutdown", "start", "stop", "submit", "update"),
}
_PAGING_PARAMETER = re.compile(r"(?i)_?(page(_?(no|num|number|index|token))?|offset|cursor|current|skip|next_?token)")


class Options(NamedTuple):
    url: str | None
    secrets: dict[str, str]  # by header: a file, or a ${setting}
    user_token: Json  # the keys that send the user's own token


def import_operations(document: OpenApiDocument, options: Options, drafts: Drafts) -> None:
    base_url = document.base_url(options.url)
    for path in document.paths:
        try:
            operations = list(document.operations(path))
        except UnsupportedError as reason:
            drafts.leave_out(path, reason)
            continue
        for operation in operations:
            if drafts.is_selected(operation.id, as_name(operation.id), str(operation), path, *operation.tags):
                try:
                    drafts.add(_ToolWriter(document, operation, options).draft(base_url))
                except UnsupportedError as reason:
                    drafts.leave_out(str(operation), reason)


class _ToolWriter:
    def __init__(self, document: OpenApiDocument, operation: Operation, options: Options) -> None:
        self._document, self._operation, self._options = document, operation, options
        self._notes: list[str] = []
        self._keys: Json = {}
        self._headers: dict[str, str] = {}
        self._secret_headers = list(options.secrets)
        self._separators: dict[str, str] = {}
        self._places: dict[str, list[str]] = {"path": [], "query": [], "header": []}
        self._schema: Json = {"properties": {}, "required": []}
        self._files: list[str] = []  # the arguments that are sent as files

    def draft(self, base_url: str) -> Draft:
        operation = self._operation
        self._refuse_what_cannot_work()
        if operation.own_server and operation.own_server != self._document.server:
            if self._options.url or "://" not in operation.own_server:
                raise UnsupportedError(f"it is on another server, {operation.own_server}")
            base_url = operation.own_server.rstrip("/")
        for parameter in operation.parameters:
            self._add_parameter(parameter)
        for name in PATH_PARAMETER.findall(operation.path):
            if name not in self._places["path"]:
                self._add_parameter(Parameter(name, "path", {"type": "string"}, True, "simple", None))
        if body := operation.body:
            self._add_body(body)
        elif operation.method != "GET":
            self._keys["body"] = "none"
        self._add_answer()
        self._add_security()
        keys = {
            "description": self._description(),
            "group": as_name(next(iter(operation.tags), "")),
            "method": operation.method,
            "endpoint": f"{base_url}/{operation.path.removeprefix('/')}",
            **permission_keys(read_only=self._is_read_only()),
            "query": self._places["query"] if body else None,
            "header_arguments": self._places["header"],
            "separators": self._separators,
            **self._keys,
            "headers": self._headers,
            "secret_headers": {name: self._secret_for(name) for name in self._secret_headers},
            **self._options.user_token,
            "input_schema": self._input_schema(),
        }
        name = as_name(operation.id) or f"{operation.method.lower()}_{as_name(operation.path)}"
        return Draft(str(operation), name, {key: value for key, value in keys.items() if value}, self._notes)

    def _refuse_what_cannot_work(self) -> None:
        operation = self._operation
        if operation.method in ("HEAD", "OPTIONS", "TRACE"):
            raise UnsupportedError(f"a tool cannot use the method {operation.method}")
        if operation.is_deprecated:
            raise UnsupportedError("it is deprecated")
        if operation.method == "GET" and operation.body:
            raise UnsupportedError("it is a GET with a body")

    def _description(self) -> str:
        summary, details = shortened(self._operation.summary), shortened(self._operation.description)
        if summary and details and not details.startswith(summary):
            return shortened(f"{summary.rstrip('.。')}. {details}")
        return details or summary or shortened(str(self._operation))

    def _is_read_only(self) -> bool:
        operation = self._operation
        if operation.method != "GET":
            return False
        last_segment = PATH_PARAMETER.sub("", operation.path).rstrip("/").rpartition("/")[2]
        verbs = [word for name in (operation.id, last_segment) for word in re.findall("[A-Za-z][a-z]*", name)[:1]]
        if verb := next((word for word in verbs if word.lower() in _WRITING_VERBS), None):
            self._notes.append(f'"{verb}" sounds like a write. If this GET changes nothing, make it read_only.')
        elif paging := next(filter(_PAGING_PARAMETER.fullmatch, self._places["query"]), None):
            self._notes.append(f"{paging} may select a page. With `paging`, the agent would fetch the pages itself.")
        return verb is None

    def _add_parameter(self, parameter: Parameter) -> None:
        name, place = parameter.name, parameter.place
        if place == "header" and name.lower() in ("accept", "content-type"):
            return  # OpenAPI says to ignore these
        if place == "header" and http_check.SECRET_NAME.search(name) and parameter.is_required:
            self._add_secret(name)
        elif place not in self._places or (place == "header" and not http_check.may_be_an_argument(name)):
            if parameter.is_required and name.lower() not in ("content-length", "host", "idempotency-key"):
                raise UnsupportedError(f"it needs the {place} {name}, which a caller cannot set")
            self._notes.append(f"the {place} {name} is left out, because a caller cannot set it")
        elif place == "path" and parameter.style in ("label", "matrix"):
            raise UnsupportedError(f"its path parameter {name} has the style {parameter.style}")
        elif parameter.style != "json" and self._document.follow(parameter.schema).get("type") == "object":
            self._add_object_parameter(parameter)
        else:
            self._add_argument(name, parameter.schema, is_required=parameter.is_required)
            self._places[place].append(name)
            if parameter.separator:
                self._separators[name] = parameter.separator

    def _add_object_parameter(self, parameter: Parameter) -> None:
        """Each of its fields becomes a query parameter."""
        whole = self._as_one_object(parameter.schema) if parameter.place == "query" else None
        if not whole:
            if parameter.is_required:
                raise UnsupportedError(
                    f"its parameter {parameter.name} is an object that cannot be sent field by field"
                )
            self._notes.append(
                f"the parameter {parameter.name} is left out, because it is an object with no fixed fields"
            )
            return
        for field, schema in whole["properties"].items():
            name = f"{parameter.name}[{field}]" if parameter.style == "deepObject" else field
            self._add_argument(name, schema, is_required=parameter.is_required and field in whole["required"])
            self._places["query"].append(name)

    def _add_argument(self, name: str, schema: Any, *, is_required: bool) -> None:
        if name in self._schema["properties"]:
            raise UnsupportedError(f"two of its parameters are named {name}")
        self._schema["properties"][name] = schema
        if is_required:
            self._schema["required"].append(name)

    def _add_body(self, body: Body) -> None:
        by_type = {name.partition(";")[0].strip().lower(): schema for name, schema in body.schemas.items()}
        json_type = next((name for name in sorted(by_type, key=len) if _JSON.fullmatch(name) or name in _ANY), None)
        file_type = next((name for name in by_type if self._is_a_file(by_type[name]) or _BINARY.fullmatch(name)), None)
        self._separators |= body.separators
        if json_type and json_type != file_type:
            self._add_json_body(by_type[json_type], is_required=body.is_required)
            if json_type not in ("application/json", *_ANY):
                self._headers["Content-Type"] = json_type
        elif "multipart/form-data" in by_type:
            self._add_form("multipart", by_type["multipart/form-data"])
        elif "application/x-www-form-urlencoded" in by_type:
            self._add_form("form", by_type["application/x-www-form-urlencoded"])
        elif file_type:
            self._add_argument("file", {"type": "string"}, is_required=True)
            self._files.append("file")
            self._keys |= {"body": "file", "body_from": "file"}
            if len(by_type) == 1 and "*" not in file_type:
                self._headers["Content-Type"] = file_type
        else:
            raise UnsupportedError(f"its body is {', '.join(by_type)}. For XML, write a tool with body_template.")

    def _add_json_body(self, schema: Json, *, is_required: bool) -> None:
        """The fields of a plain object become arguments, which small models fill in more reliably."""
        whole = self._as_one_object(schema)
        self._keys["body"] = "json"
        if whole and not whole["properties"].keys() & self._schema["properties"].keys():
            self._add_fields(whole)
        else:
            self._add_argument("body", schema, is_required=is_required or self._document.is_swagger)
            self._keys["body_from"] = "body"

    def _add_form(self, body_format: str, schema: Json) -> None:
        if not (whole := self._as_one_object(schema)):
            raise UnsupportedError("its form has no fixed fields")
        self._add_fields(whole)
        self._keys["body"] = body_format
        if body_format == "multipart":
            self._files += [name for name, field in whole["properties"].items() if self._is_a_file(field)]

    def _add_fields(self, whole: Json) -> None:
        for name, field in whole["properties"].items():
            self._add_argument(name, field, is_required=name in whole["required"])
        if whole.get("additionalProperties"):
            self._schema["additionalProperties"] = whole["additionalProperties"]

    def _as_one_object(self, given: Any, depth: int = 0) -> Json | None:
        """With the fields of its `allOf` too. None if it is anything but an object with fixed fields."""
        schema = self._without_read_only_fields(self._document.follow(given))
        is_an_object = schema.get("type", "object") in ("object", ["object", "null"])
        if (
            depth > _MAX_DEPTH
            or not is_an_object
            or schema.keys() & {"anyOf", "oneOf", "not", "if", "patternProperties"}
        ):
            return None
        whole = schema | {"properties": as_map(schema.get("properties")), "required": as_list(schema.get("required"))}
        for each in as_list(schema.get("allOf")):
            if (part := self._as_one_object(each, depth + 1)) is None:
                return None
            whole["properties"] = part["properties"] | whole["properties"]
            whole["required"] = whole["required"] + part["required"]
        return whole if whole["properties"] or depth else None

    def _is_a_file(self, given: Any) -> bool:
        schema = self._document.follow(given)
        if schema.get("type") == "array":
            schema = self._document.follow(schema.get("items"))
        is_content = "contentMediaType" in schema and "contentEncoding" not in schema
        return schema.get("type") == "file" or schema.get("format") == "binary" or is_content

    def _add_answer(self) -> None:
        answers = self._operation.answers
        if json_type := next(filter(_JSON.fullmatch, answers), None):
            if len(answers) > 1:
                self._headers["Accept"] = json_type
        elif answers and all(_BINARY.fullmatch(name) or self._is_a_file(answers[name]) for name in answers):
            raise UnsupportedError(f"its answer is a file ({', '.join(answers)})")
        else:
            self._keys["output"] = "auto"
        for schema in answers.values():
            fields = as_map(self._document.follow(schema).get("properties")) if "://" not in str(schema) else {}
            if fields.keys() & {"code", "errcode", "success"} and fields.keys() & {"msg", "message", "errmsg"}:
                self._notes.append("its answer has a code and a message. Set `success_when`, such as {code: 0}.")

    def _add_security(self) -> None:
        ways = self._operation.security
        if not ways or [] in ways or self._options.user_token or self._options.secrets:
            return
        for way in ways:
            if all(headers := [_header_of(scheme) for scheme in way]):
                for header in filter(None, headers):
                    self._add_secret(header)
                if any(scheme.get("type") in ("oauth2", "openIdConnect") for scheme in way):
                    self._notes.append(
                        "this system takes OAuth tokens. With --user-token, each user calls as themselves."
                    )
                return
        raise UnsupportedError(
            "its credentials cannot be sent in a header. If they can, give --secret or --user-token."
        )

    def _add_secret(self, header: str) -> None:
        is_the_users = self._options.user_token and header.lower() == "authorization"
        if not is_the_users and header.lower() not in map(str.lower, self._secret_headers):
            self._secret_headers.append(header)

    def _secret_for(self, header: str) -> str:
        file_name = as_name(f"{self._document.title} {header}").lower()
        return self._options.secrets.get(header) or f"/etc/agent/{file_name}"

    def _input_schema(self) -> Json:
        fields = self._schema["properties"]
        for name in self._files:
            followed = self._document.follow(fields[name])
            kind = (
                {"type": "array", "items": {"type": "string"}}
                if followed.get("type") == "array"
                else {"type": "string"}
            )
            fields[name] = kind | {"description": followed.get("description") or "A file"}
        schema = modernise(self._schema, self._document.content, self._for_a_request)
        schema = input_schemas.acceptable(schema, self._notes, is_remote=True)
        for name in self._files:
            schema["properties"][name]["format"] = "path"
        return schema

    def _for_a_request(self, given: Json) -> Json:
        schema = self._without_read_only_fields(given)
        if not isinstance(schema.get("required"), list) or not schema["required"]:
            schema.pop("required", None)
        if schema.get("type") == "file":
            schema["type"] = "string"
        if not isinstance(schema.get("examples"), list):
            schema.pop("examples", None)
        description = shortened(schema.pop("description", None))
        if (default := schema.pop("default", None)) is not None:
            # The agent would send a default. In an update, that would reset a field that the caller did not mention.
            description = f"{description} (default: {shortened(values.as_text(default))})".strip()
        return schema | ({"description": description} if description else {})

    def _without_read_only_fields(self, schema: Json) -> Json:
        fields = as_map(schema.get("properties"))
        if not (dropped := [name for name, field in fields.items() if is_true(as_map(field).get("readOnly"))]):
            return dict(schema)
        kept = {name: field for name, field in fields.items() if name not in dropped}
        required = [name for name in as_list(schema.get("required")) if name not in dropped]
        return schema | {"properties": kept, "required": required}


def _header_of(scheme: Json) -> str | None:
    if scheme.get("type") == "apiKey":
        return {"header": str(scheme.get("name")), "cookie": "Cookie"}.get(str(scheme.get("in")))
    return None if scheme.get("type") == "mutualTLS" else "Authorization"
