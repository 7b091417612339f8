"""Structured output, from a request's fields to texts that obey them."""

import json
import random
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
    "a format and a length": record(day={"type": "string", "format": "date", "maxLength": 10}),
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
    "unique items": {"type": "array", "items": {"enum": ["a", "ab", 1]}, "uniqueItems": True, "minItems": 2},
    "overlapping branches": {"type": "integer", "oneOf": [{"maximum": 10}, {"minimum": 5}], "multipleOf": 3},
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
    with serve(*tiny_model(folder, max_position_embeddings=1024)) as running:
        yield running


def texts(server, n=32, **fields):
    reply = server.post("/v1/completions", prompt="a", n=n, seed=1, temperature=2, max_tokens=255, **fields)
    ended = [choice["text"] for choice in reply["choices"] if choice["finish_reason"] == "stop"]
    assert len(ended) > n // 2
    return ended


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


def assert_valid(text, schema):
    jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_answer_obeys_its_schema(random_model, name):
    answers = texts(random_model, n=128, response_format=as_format(SCHEMAS[name]))
    for answer in answers:
        assert_valid(answer, SCHEMAS[name])
    assert len(set(answers)) > 1


def any_pattern(rng, depth=2):
    if depth == 0:
        return rng.choice(["a", "b", ".", r"\d", "[^a]", "[a-c]", '"', r"\\", "é", r"\n"])
    form = rng.choice(["{}{}", "{}{}", "(?:{}|{})", "(?:{})?{}", "(?:{}){{1,2}}{}", "(?:{})*{}", "(?!{}){}"])
    return form.format(any_pattern(rng, depth - 1), any_pattern(rng, depth - 1))


def any_schema(rng, depth=2):
    def size():
        return rng.randrange(4)

    def part():
        return any_schema(rng, depth - 1)

    leaves = [
        lambda: {
            "type": "string",
            "pattern": rng.choice(["", "^"]) + any_pattern(rng),
            "maxLength": 2 + size(),
        },
        lambda: {"type": "string", "minLength": size(), "maxLength": 3},
        lambda: {"type": "integer", "minimum": -size(), "exclusiveMaximum": 40, "multipleOf": 1 + size()},
        lambda: {"type": "number", "exclusiveMinimum": size() / 8, "maximum": size()},
        lambda: {"enum": rng.sample([None, True, 1, 2.5, "a", "ab", [1], {"a": 1}], 3)},
    ]
    nodes = [
        lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): [part(), part()]},
        lambda: part() | {"not": part()},
        lambda: part() | {"if": part(), "then": part()},
        lambda: {"type": "array", "items": part(), "minItems": size(), "maxItems": 3, "uniqueItems": True},
        lambda: {"type": "array", "items": part(), "contains": part(), "maxItems": 2},
        lambda: {
            "type": "object",
            "properties": {"a": part(), "b": part()},
            "dependentRequired": {"b": ["a"]},
        },
        lambda: {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": part()},
    ]
    return rng.choice(nodes if depth else leaves)()


def test_a_random_schema_is_refused_or_obeyed(random_model):
    rng = random.Random(1)
    answers = 0
    for _ in range(150):
        schema = any_schema(rng, rng.randrange(3))
        body = {"prompt": "a", "n": 4, "seed": 1, "max_tokens": 100, "response_format": as_format(schema)}
        reply = random_model.http.post("/v1/completions", json=body)
        assert reply.status_code == 200 or "no value" in reply.text, (schema, reply.text)
        for choice in reply.json().get("choices", []):
            if choice["finish_reason"] == "stop":
                assert_valid(choice["text"], schema)
                answers += 1
    assert answers > 300


def test_unlisted_members_come_only_when_asked_for(random_model):
    def goes_on(**options):
        options["json"] = record(a={"type": "null"})
        body = {"prompt": "a", "max_tokens": 200, "seed": 1, "logit_bias": {ord(","): 50}}
        return (
            ","
            in random_model.post("/v1/completions", structured_outputs=options, **body)["choices"][0]["text"]
        )

    assert not goes_on() and not goes_on(disable_additional_properties=True)
    assert goes_on(disable_additional_properties=False)


def test_a_stop_string_cuts_a_regex_but_not_json(random_model):
    assert set(texts(random_model, guided_regex="a,b", stop=[","])) == {"a"}
    assert [
        json.loads(text) for text in texts(random_model, n=2, guided_json={"const": [1, 2]}, stop=[","])
    ] == [[1, 2]] * 2


@pytest.mark.parametrize("before", ["", "Here [1] it is: "])
def test_a_continued_message_is_the_start_of_its_json(random_model, before):
    schema = record(a={"enum": ["x}y", "z"]}, b={"type": "boolean"})

    def continued(start):
        messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": before + start}]
        body = {"continue_final_message": True, "add_generation_prompt": False, "seed": 1}
        return random_model.http.post(
            "/v1/chat/completions", json=body | {"messages": messages, "response_format": as_format(schema)}
        )

    assert_valid('{"a": "x}' + continued('{"a": "x}').json()["choices"][0]["message"]["content"], schema)
    if not before:
        assert continued('{"a": "z", "b": true}\n').json()["choices"][0]["message"]["content"] == ""
        assert "the message to be continued" in continued('{"a": "</think>').json()["error"]["message"]
    assert "the message to be continued" in continued('{"c').json()["error"]["message"]


@pytest.mark.parametrize(("strict", "status"), [(False, 200), (True, 400)])
def test_only_a_strict_tool_is_refused_for_its_schema(random_model, strict, status):
    parameters = record(a={"type": "string", "pattern": r"(.)\1", "maxLength": 0})
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters, "strict": strict}}
    body = {"messages": [{"role": "user", "content": "a"}], "tools": [tool], "seed": 1}
    body["tool_choice"] = {"type": "function", "function": {"name": "f"}}
    reply = random_model.http.post("/v1/chat/completions", json=body)
    assert reply.status_code == status, reply.text
    if strict:
        assert reply.json()["error"]["param"] == "tools[0].function.parameters"
    else:
        [call] = reply.json()["choices"][0]["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == {"a": ""}


def test_a_name_with_an_escape_leads_to_no_broken_one(random_model):
    schema = {"properties": {"\\": {"const": 1}}, "additionalProperties": {"const": 2}, "maxProperties": 1}
    bias = {ord("\\"): 10, ord('"'): 8}
    for answer in texts(random_model, guided_json=schema, logit_bias=bias):
        assert_valid(answer, schema)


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


SCHEMA_FIELD = "response_format.json_schema.schema"


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        (as_format(record(a={"pattern": r"(a)\1"})), SCHEMA_FIELD, "#/properties/a/pattern: "),
        (as_format({"contains": WORD, "maxContains": 2}), SCHEMA_FIELD, "#/maxContains: "),
        (as_format({"type": "null", "anyOf": [WORD]}), SCHEMA_FIELD, "no value can satisfy it"),
        (as_format({"$ref": "other.json"}), SCHEMA_FIELD, "never fetched"),
        (as_format({"$ref": "#/$defs/Missing"}), SCHEMA_FIELD, "#/$ref: "),
        (as_format({"$ref": "#"}), SCHEMA_FIELD, "refers to itself"),
        (as_format({"type": "nonsense"}), SCHEMA_FIELD, "#/type: "),
        (as_format(None), SCHEMA_FIELD, "required"),
        ({"type": "yaml"}, "response_format.type", "json_object"),
    ],
)
def test_a_schema_that_would_not_hold_is_refused(random_model, fields, param, cause):
    assert_refused(random_model, {"response_format": fields}, param, cause)


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"guided_regex": "(a"}, "guided_regex", "offset"),
        ({"guided_regex": "a" * 2**22}, "guided_regex", "limit"),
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
    assert cause in error["message"]


def test_batch_rows_follow_their_own_constraints(tmp_path, device):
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
