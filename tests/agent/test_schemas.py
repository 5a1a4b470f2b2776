"""No argument that a schema does not list reaches a tool, however the schema is put together."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator, FormatChecker

from sealift_agent import schema_validation
from sealift_agent.schemas import Schema

ID = {"properties": {"id": {"type": "string"}}}
# Each puts a schema, and a value for it, inside another.
WRAPPERS = [
    lambda schema, value, _: ({"allOf": [schema, {}]}, value),
    lambda schema, value, _: ({"anyOf": [{"type": "null"}, schema, {"required": ["other"]}]}, value),
    lambda schema, value, _: ({"oneOf": [schema, {"type": "null", "properties": {"is_admin": {}}}]}, value),
    lambda schema, value, _: ({"if": {}, "then": schema, "else": {"additionalProperties": True}}, value),
    lambda schema, value, _: ({"if": {"type": "null"}, "else": schema}, value),
    lambda schema, value, _: ({"properties": {"a": schema}}, {"a": value}),
    lambda schema, value, _: ({"patternProperties": {"^a": schema}}, {"ab": value}),
    lambda schema, value, _: ({"additionalProperties": schema}, {"a": value}),
    lambda schema, value, _: ({"dependentSchemas": {"a": {"properties": {"a": schema}}}}, {"a": value}),
    lambda schema, value, _: ({"items": schema}, [value]),
    lambda schema, value, _: ({"prefixItems": [{}, schema]}, [1, value]),
    lambda schema, value, defs: (defs.update({(n := f"d{len(defs)}"): schema}) or {"$ref": f"#/$defs/{n}"}, value),
]


@given(st.lists(st.sampled_from(WRAPPERS), max_size=5))
def test_an_unlisted_field_is_refused_at_any_depth_unless_others_are_allowed(wrappers):
    def complaint(schema, value):
        definitions = {}
        for wrap in wrappers:
            schema, value = wrap(schema, value, definitions)
        return Schema(schema | {"$defs": definitions}, closed=True).error_text(value)

    assert complaint(ID, {"id": "1"}) == ""
    assert "is_admin" in complaint(ID, {"id": "1", "is_admin": True})
    assert complaint(ID | {"additionalProperties": True}, {"id": "1", "is_admin": True}) == ""
    assert complaint({"properties": {"any": {"type": "object"}}}, {"any": {"is_admin": True}}) == ""


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [ID, {"properties": {"kind": {}}}]},
        ID | {"if": {"properties": {"kind": {"const": "a"}}}, "then": {"required": ["id"]}},
        ID | {"dependentSchemas": {"id": {"properties": {"kind": {}}}}},
        ID | {"anyOf": [{"required": ["kind"]}, {"required": ["is_admin", "other"]}]},
    ],
)
def test_the_fields_of_all_matching_branches_are_listed(schema):
    arguments_schema = Schema(schema, closed=True)
    assert arguments_schema.error_text({"id": "1", "kind": "a"}) == ""
    assert "is_admin" in arguments_schema.error_text({"id": "1", "kind": "a", "is_admin": True})


def test_a_tool_is_not_called_with_one_and_check_finds_it_a_mistake_in_a_skill_is_reported_with_its_line(site, backend):
    schema = "{properties: {id: {}, to: {properties: {name: {}}}}, anyOf: [{required: [id]}, {required: [to]}]}"
    site.tool("t", f"endpoint: '{backend.url}/t', read_only: true, input_schema: {schema}")
    answer = site.command("tool", "t", "--params", '{"id": "1", "is_admin": true}', "--json", code=1).json
    assert (answer["error_code"], backend.requests) == ("invalid_arguments", [])
    site.skill("s", "steps: [{tool: t, params: {id: a, is_admin: true}}, {tool: t, params: {to: {nmae: a}}}]")
    assert "is_admin: t has no such field" in (problems := site.problems()) and "not list the field 'nmae'" in problems


@pytest.mark.parametrize(
    "value", [None, True, -1, 1.5, "(", "string", [], ["a", "a"], [{"type": 1}], {"a": {"type": 1}}]
)
def test_the_merged_meta_schema_finds_what_the_standard_one_does(value):
    standard = Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=FormatChecker(["regex"]))
    schema = {"properties": {keyword: {keyword: value} for keyword in schema_validation.KEYWORDS}}
    expected = {tuple(error.absolute_path): error.message for error in standard.iter_errors(schema)}
    assert expected and dict(schema_validation.problems(schema)) == expected
