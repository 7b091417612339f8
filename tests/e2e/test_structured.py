"""Structured output, from a request's fields to texts that obey them."""

import json
import re

import jsonschema
import pytest
from program import quire, tiny_model
from serving import serve


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


WORD = {"type": "string", "maxLength": 4}
SCHEMAS = {
    "ranges": record(
        small={"type": "integer", "minimum": -3, "exclusiveMaximum": 12},
        even={"type": "integer", "multipleOf": 2, "minimum": 10, "maximum": 99},
        share={"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    ),
    "strings": record(word={**WORD, "minLength": 2}, code={"type": "string", "pattern": "^[A-C]{2}.{1,3}$"}),
    "a pattern beyond ASCII": {"type": "string", "pattern": "^[А-я].{9}$"},
    "a format and a length": record(link={"type": "string", "format": "uri", "minLength": 1, "maxLength": 5}),
    "constants": record(a={"const": None}, b={"enum": ['say "é"', 1.5, [], None]}),
    "members named as keywords": record(**{"not": {"type": "boolean"}, "$ref": WORD, "type": WORD}),
    "a required member without a description": {
        "type": "object",
        "required": ["a"],
        "additionalProperties": {"type": "boolean"},
        "maxProperties": 2,
        "propertyNames": {"pattern": "^[a-c]$"},
    },
    "implied types": {"properties": {"a": {"minimum": 3, "maximum": 4}, "b": {"maxLength": 2}}},
    "an inherited type": {"type": "integer", "anyOf": [{"minimum": 1, "maximum": 3}, {"const": 7}]},
    "branches of other types": {
        "type": ["integer", "boolean"],
        "anyOf": [{"type": "null"}, {"type": ["number", "string"], "minimum": 1, "maximum": 3}],
    },
    "a required member that is unevaluated": {
        "required": ["a"],
        "unevaluatedProperties": {"type": "boolean"},
        "maxProperties": 1,
    },
    "members by pattern and others": {
        "properties": {"a": {"type": "null"}},
        "patternProperties": {"^[^a]": {"type": "boolean"}},
        "additionalProperties": {"const": 1},
        "maxProperties": 2,
    },
    "names of no members": {"additionalProperties": False, "propertyNames": WORD},
    "a name that propertyNames could repeat": {
        "properties": {"a": {"type": "null"}},
        "propertyNames": {"enum": ["a"]},
        "additionalProperties": {"type": "boolean"},
    },
    "tuples": {"type": "array", "prefixItems": [WORD, {"type": ["boolean", "null"]}], "minItems": 2},
    "recursion": {
        "$defs": {"Link": record(next={"oneOf": [{"$ref": "#/$defs/Link"}, {"type": "null"}]})},
        "allOf": [{"$ref": "#/$defs/Link", "description": "A chain."}],
    },
}


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    """It draws bytes nearly at random, so it finds whatever a grammar wrongly allows."""
    folder = tmp_path_factory.mktemp("structured") / "model"
    with serve(*tiny_model(folder)) as running:
        yield running


def texts(server, n=32, **fields):
    reply = server.post("/v1/completions", prompt="a", n=n, seed=1, temperature=2, max_tokens=255, **fields)
    ended = [choice["text"] for choice in reply["choices"] if choice["finish_reason"] == "stop"]
    assert len(ended) > n // 2
    return ended


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_answer_obeys_its_schema(random_model, name):
    answers = texts(random_model, n=128, response_format=as_format(SCHEMAS[name]))
    for answer in answers:
        jsonschema.validate(json.loads(answer), SCHEMAS[name])
    assert len(set(answers)) > 1


def test_a_name_with_an_escape_leads_to_no_broken_one(random_model):
    schema = {"properties": {"\\": {"const": 1}}, "additionalProperties": {"const": 2}, "maxProperties": 1}
    bias = {ord("\\"): 10, ord('"'): 8}
    for answer in texts(random_model, guided_json=schema, logit_bias=bias):
        jsonschema.validate(json.loads(answer), schema)


@pytest.mark.parametrize(
    ("schema", "start"), [({"type": "object"}, r'{\s*"'), ({"type": "array"}, r"\[\s*[^]\s]")]
)
def test_a_container_without_rules_may_have_contents(random_model, schema, start):
    reply = random_model.post("/v1/completions", prompt="a", n=32, seed=1, max_tokens=40, guided_json=schema)
    assert any(re.match(start, choice["text"]) for choice in reply["choices"])


@pytest.mark.parametrize(
    ("form", "value", "wanted"),
    [
        ("choice", ["yes", 'n"o', "é|*"], {"yes", 'n"o', "é|*"}),
        ("regex", r'^[12]\.(é|"\t)$', {"1.é", "2.é", '1."\t', '2."\t'}),
        ("regex", "a{130}[bc]", {"a" * 130 + "b", "a" * 130 + "c"}),
        ("grammar", 'root ::= "SELECT " column\ncolumn ::= "a" | "b"', {"SELECT a", "SELECT b"}),
        ("grammar", 'start: "SELECT " COLUMN\nCOLUMN: "a" | "b"', {"SELECT a", "SELECT b"}),
        ("json", {"enum": [1, "a"]}, {"1", '"a"'}),
        ("json", '{"type": "boolean"}', {"true", "false"}),
    ],
)
def test_each_of_vllms_forms_under_both_names(random_model, form, value, wanted):
    assert set(texts(random_model, structured_outputs={form: value})) == wanted
    assert set(texts(random_model, **{f"guided_{form}": value})) == wanted


def test_a_regex_too_deep_for_a_usual_stack(random_model):
    reply = random_model.post("/v1/completions", prompt="a", max_tokens=1, guided_regex="a" + "*" * 16000)
    assert reply["choices"][0]["text"] == "a"


def multiplying(depth):
    return {"required": ["a", "b", "c"], "additionalProperties": multiplying(depth - 1)} if depth else WORD


def schema_field(place):
    return f"response_format.json_schema.schema{place}"


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        (as_format(record(a={"not": {"type": "null"}})), schema_field(".properties.a.not"), "enforced"),
        (as_format({"items": {"uniqueItems": True}}), schema_field(".items.uniqueItems"), "enforced"),
        (as_format({"allOf": [WORD, WORD]}), schema_field(".allOf"), "one schema"),
        (as_format({"anyOf": [WORD], "minLength": 1}), schema_field(".minLength"), "beside 'anyOf'"),
        (as_format({**WORD, "pattern": "a+"}), schema_field(".pattern"), "length"),
        (as_format({"type": "number", "multipleOf": 2}), schema_field(".multipleOf"), "integers"),
        (
            as_format({"type": "integer", "multipleOf": 2, "minimum": 2**40, "maximum": 2**40 + 50000}),
            schema_field(".multipleOf"),
            "apart",
        ),
        (as_format({"type": "null", "anyOf": [WORD]}), schema_field(".anyOf"), "no schema of the type"),
        (
            as_format({"patternProperties": {"a": WORD}, "propertyNames": WORD}),
            schema_field(".propertyNames"),
            "beside 'patternProperties'",
        ),
        (
            as_format(multiplying(60)),
            schema_field(".additionalProperties" * 54 + ".required[0]"),
            "'properties'",
        ),
        (as_format({"pattern": "(?!a)."}), schema_field(".pattern"), "look-ahead"),
        (as_format({"pattern": 'a"'}), "response_format", "needs a quote"),
        (as_format({"anyOf": [WORD] * 4096}), schema_field(".anyOf[4095]"), "limit of 4096"),
        (as_format({"$ref": "other.json"}), schema_field(".$ref"), "in this schema"),
        (as_format({"$ref": "#/$defs/Missing"}), "response_format", "$defs"),
        (as_format({"$ref": "#"}), "response_format", "Circular"),
        (as_format({"type": "nonsense"}), "response_format", "nonsense"),
        (as_format(None), schema_field(""), "required"),
        ({"type": "yaml"}, "response_format.type", "json_object"),
    ],
)
def test_a_schema_that_would_not_hold_is_refused(random_model, fields, param, cause):
    assert_refused(random_model, {"response_format": fields}, param, cause)


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"guided_regex": "(a"}, "guided_regex", "parenthesis"),
        ({"guided_regex": "a" * 2**16}, "guided_regex", "limit"),
        ({"guided_grammar": "root ::= missing"}, "guided_grammar", "missing"),
        ({"guided_choice": []}, "guided_choice", "empty"),
        ({"guided_json": "{"}, "guided_json", "not valid JSON"),
        ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "guided_regex", "combined"),
        ({"structured_outputs": {"regexp": "a"}}, "structured_outputs", "needs one of"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_form_is_refused(random_model, fields, param, cause):
    assert_refused(random_model, fields, param, cause)


def assert_refused(server, fields, param, cause):
    reply = server.http.post("/v1/completions", json={"prompt": "a", **fields})
    assert reply.status_code == 400, reply.text
    error = reply.json()["error"]
    assert error["param"] == param
    assert cause in error["message"] and ".cc" not in error["message"]


def test_batch_rows_follow_their_own_shapes(tmp_path, device):
    model = [*tiny_model(tmp_path / "model"), "--device", device, "--dtype", "float16"]
    rows = [
        {"prompt": "a", "guided_choice": ["yes"]},
        {"messages": [{"role": "user", "content": "a"}], "response_format": as_format({"const": "no"})},
        {"prompt": "a", "guided_regex": "("},
    ]
    output = quire("batch", *model, "-i", "-", "-o", "-", stdin="\n".join(map(json.dumps, rows))).stdout
    bodies = {line["custom_id"]: line["response"]["body"] for line in map(json.loads, output.splitlines())}
    assert bodies["1"]["choices"][0]["text"] == "yes"
    assert bodies["2"]["choices"][0]["message"]["content"] == '"no"'
    assert bodies["3"]["error"]["param"] == "guided_regex"
