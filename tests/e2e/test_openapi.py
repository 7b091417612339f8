"""/openapi.json against the server that gives it."""

import json

import jsonschema
import openapi_spec_validator
import pytest
from program import extra_models, quire, tiny_encoder, tiny_model
from serving import serve

JSON = "application/json"
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
TEMPLATE = "{% for m in messages %}{{ m.content }};{% endfor %}{% if ponder %}<think>{% endif %}"
SCHEMA = {
    "type": "object",
    "properties": {"x": {"const": 1}},
    "required": ["x"],
    "additionalProperties": False,
}
FUNCTION = {"name": "f", "parameters": SCHEMA}
CUSTOM = {"name": "c", "format": {"type": "grammar", "syntax": "regex", "definition": "up"}}
FORCED = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 400}
PONDER = {"chat_template_kwargs": {"ponder": True}}
GENERATE = "/inference/v1/generate"
TOKENS = {"return_token_ids": True, "prompt_logprobs": 1, "allowed_token_ids": [97], "stop": "aa"}
WRONG = {"include": 1}  # Where nested arrays would pass.
# Laid over the document's examples, these bring out the replies' other fields.
VARIANTS = {
    "/v1/completions": [
        {"logprobs": 2, "echo": True, "n": 2, "stream_options": {"include_usage": True}},
        {"structured_outputs": {"choice": ["a", "b"]}},
        TOKENS,
    ],
    GENERATE: [
        {"sampling_params": {"max_tokens": 2, "logprobs": 1, "prompt_logprobs": 1}, "return_token_ids": True},
        {"sampling_params": {"max_tokens": 2, "logprobs": 1}, "output_mode": "text"},
    ],
    CHAT: [
        {"logprobs": True, "top_logprobs": 2, "stream_options": {"include_usage": True}},
        {"tools": [{"type": "function", "function": FUNCTION}], "tool_choice": "required", "max_tokens": 200},
        {"tools": [{"type": "custom", "custom": CUSTOM}], **FORCED},
        PONDER,
        TOKENS,
    ],
    RESPONSES: [
        {"top_logprobs": 2, "instructions": "Be brief.", "metadata": {"a": "b"}},
        {"tools": [{"type": "function", **FUNCTION}], "tool_choice": "required", "max_output_tokens": 200},
        {"tools": [{"type": "custom", **CUSTOM}], **FORCED, "max_output_tokens": 400},
        PONDER,
    ],
    MESSAGES: [
        {"stop_sequences": ["a"], "logit_bias": {"97": 100}},
        {"tools": [{"name": "f", "input_schema": SCHEMA}], "tool_choice": {"type": "any"}, "max_tokens": 200},
        {"thinking": {"type": "enabled"}, **PONDER},
    ],
    "/v1/embeddings": [
        {"input": [[1], [2, 3]], "add_special_tokens": False, "encoding_format": "base64", "dimensions": 2}
    ],
    "/tokenize": [{"return_token_strs": True}],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("openapi")
    model = tiny_model(root / "model", max_position_embeddings=2048)
    model += extra_models(tiny_encoder(root / "embed"), tiny_encoder(root / "rerank", labels=1))
    (model[0] / "chat_template.jinja").write_text(TEMPLATE)
    parsers = ["--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"]
    with serve(*model, *parsers, "--served-model-name", "tiny", "--api-key", "k") as running:
        running.http.headers["x-api-key"] = "k"
        yield running


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


def operations(document, method):
    """Without the admin routes, which test_live_updates.py has."""
    found = [(path, item[method]) for path, item in document["paths"].items() if method in item]
    return [(path, operation) for path, operation in found if "tags" not in operation]


def resolve(document, node):
    if "$ref" not in node:
        return node
    *_, kind, name = node["$ref"].split("/")
    return document["components"][kind][name]


def closed(node):
    """Forbids the fields that a schema does not list, so that one missing from the document shows."""
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: closed(value) for key, value in node.items()}
    return {"additionalProperties": False, **copy} if "properties" in node else copy


def validate(value, schema, components):
    jsonschema.Draft202012Validator({**schema, "components": components}).validate(value)


def check_reply(document, operation, reply, status=200):
    assert reply.status_code == status, reply.text
    described = resolve(document, operation["responses"]["200" if status == 200 else "default"])
    if "content" not in described:
        assert reply.text == ""
        return
    media = reply.headers["Content-Type"].split(";")[0]
    if media == "text/event-stream":
        lines = [line for line in reply.text.split("\n") if line.startswith("data: {")]
        values = [json.loads(line.removeprefix("data: ")) for line in lines]
    else:
        values = [reply.json() if media == JSON else reply.text]
    assert values
    components = closed(document["components"])
    for value in values:
        validate(value, described["content"][media]["schema"], components)


def test_it_is_valid_openapi_of_this_version(document):
    openapi_spec_validator.validate(document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    assert document["info"]["version"] == quire("--version").stdout.split()[1]


@pytest.fixture(scope="module")
def names(server):
    """For the parameters of paths."""
    return {"model": "tiny", "response_id": server.post(RESPONSES, input="Hi", max_output_tokens=1)["id"]}


def test_every_get_answers_as_described(server, document, names):
    for path, operation in operations(document, "get"):
        check_reply(document, operation, server.http.get(path.format(**names)))


def test_every_post_answers_as_described_whole_and_streamed(server, document):
    for path, operation in operations(document, "post"):
        request = operation["requestBody"]["content"][JSON]
        streams = "text/event-stream" in operation["responses"]["200"]["content"]
        seed = {} if path == GENERATE else {"seed": 1}
        for variant in [{}, *VARIANTS.get(path, [])]:
            for mode in [seed, {**seed, "stream": True}] if streams else [{}]:
                body = {**request["example"], **variant, **mode}
                validate(body, request["schema"], document["components"])
                check_reply(document, operation, server.http.post(path, json=body))


def test_errors_have_the_shape_of_their_route(server, document):
    for path, operation in operations(document, "post"):
        check_reply(document, operation, server.http.post(path, content="{"), 400)
        check_reply(document, operation, server.http.post(path, headers={"x-api-key": "wrong"}), 401)
        check_reply(document, operation, server.http.post(path, json={"model": "other"}), 404)
        check_reply(document, operation, server.http.get(path), 405)
    too_large = server.http.post(MESSAGES, content=(b" " * 2**20 for _ in range(33)))
    check_reply(document, document["paths"][MESSAGES]["post"], too_large, 413)
    assert server.http.post(f"{MESSAGES}/batches").json()["error"]["type"] == "not_found_error"


def test_a_route_is_open_only_if_it_says_so(server, document, names):
    for path, operation in operations(document, "get"):
        reply = server.http.get(path.format(**names), headers={"x-api-key": ""})
        assert reply.status_code == (200 if operation.get("security") == [] else 401), path


def fields_of(document, schema):
    schema = resolve(document, schema)
    inherited = [name for part in schema.get("allOf", []) for name in fields_of(document, part)]
    return [*inherited, *schema["properties"]]


def test_every_described_field_is_read(server, document):
    for path, operation in operations(document, "post"):
        request = operation["requestBody"]["content"][JSON]
        for name in fields_of(document, request["schema"]):
            reply = server.http.post(path, json={**request["example"], name: WRONG.get(name, [[[]]])})
            assert reply.status_code == 400 and name in reply.text, (path, name, reply.text)
            assert "is not supported" not in reply.text, (path, reply.text)
