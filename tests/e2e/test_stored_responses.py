"""previous_response_id and item_reference, on a tiny model whose output depends on all of its prompt."""

import pytest
from events import named_events
from program import tiny_model
from serving import serve

PATH = "/v1/responses"
LETTERS = {"allowed_token_ids": list(range(97, 123)), "max_output_tokens": 6, "seed": 1, "top_logprobs": 1}
OTHER_KEY = {"x-api-key": "other"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tiny_model(tmp_path_factory.mktemp("stored") / "model", max_position_embeddings=2048)
    with serve(*model, "--api-key", "own", "other") as running:
        running.http.headers["x-api-key"] = "own"
        yield running


def user(text):
    return {"role": "user", "content": text}


def outcome(response):
    return response["usage"]["input_tokens"], response["output"][0]["content"]


def refusal(reply):
    return reply.status_code, reply.json()["error"]["param"]


def test_ids_give_the_same_bits_as_the_items_themselves(server):
    first = server.post(PATH, input="One", instructions="Only for this turn.", **LETTERS)
    events = named_events(server, PATH, input="Two", previous_response_id=first["id"], **LETTERS)
    second = events[-1]["response"]
    assert (second["store"], second["previous_response_id"]) == (True, first["id"])

    items = [user("One"), *first["output"], user("Two"), *second["output"], user("Three")]
    wanted = outcome(server.post(PATH, input=items, **LETTERS))
    assert outcome(server.post(PATH, input="Three", previous_response_id=second["id"], **LETTERS)) == wanted
    references = [{"type": "item_reference", "id": item["id"]} if "id" in item else item for item in items]
    assert outcome(server.post(PATH, input=references, **LETTERS)) == wanted

    assert server.http.delete(f"{PATH}/{first['id']}").json()["deleted"]
    assert outcome(server.post(PATH, input="Three", previous_response_id=second["id"], **LETTERS)) == wanted
    assert refusal(server.http.post(PATH, json={"input": references})) == (404, "input[1].id")


def test_a_call_is_answered_by_its_id_alone(server):
    grammar = {"type": "grammar", "syntax": "regex", "definition": "up|down"}
    tools = [{"type": "custom", "name": "lift", "format": grammar}]
    asked = server.post(PATH, input="Go", tools=tools, tool_choice={"type": "custom", "name": "lift"}, seed=1)
    (call,) = asked["output"]
    assert (call["type"], call["name"]) == ("custom_tool_call", "lift") and call["input"] in ("up", "down")
    result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Moved."}
    continued = server.post(PATH, input=[result], previous_response_id=asked["id"], **LETTERS)
    assert outcome(continued) == outcome(server.post(PATH, input=[user("Go"), call, result], **LETTERS))


def test_only_its_own_key_reaches_a_response(server):
    response = server.post(PATH, input="A secret", **LETTERS)
    address, item = f"{PATH}/{response['id']}", response["output"][0]["id"]
    for body, param in [
        ({"input": "More", "previous_response_id": response["id"]}, "previous_response_id"),
        ({"input": [{"id": item}]}, "input[0].id"),
    ]:
        assert refusal(server.http.post(PATH, json=body, headers=OTHER_KEY)) == (404, param)
        server.post(PATH, **body, **LETTERS)
    for method in ("GET", "DELETE"):
        assert server.http.request(method, address, headers=OTHER_KEY).status_code == 404
        assert server.http.request(method, address, headers={"x-api-key": ""}).status_code == 401
    assert server.http.get(address).json() == response
    assert server.http.post(PATH, json={"input": "More", "previous_response_id": item}).status_code == 404


def test_nothing_is_kept_on_request(server):
    response = server.post(PATH, input="A secret", store=False, **LETTERS)
    assert response["store"] is False
    assert server.http.get(f"{PATH}/{response['id']}").status_code == 404
    assert server.http.post(PATH, json={"input": [{"id": response["output"][0]["id"]}]}).status_code == 404


def test_references_cannot_multiply_a_small_request_without_limit(server):
    response = server.post(PATH, input="Hi", allowed_token_ids=[1], max_output_tokens=1000)
    reply = server.http.post(PATH, json={"input": [{"id": response["output"][0]["id"]}] * 16000})
    assert reply.status_code == 400 and "32 MiB of stored items" in reply.text
