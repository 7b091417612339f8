"""/v1/responses on the default model, mostly against /v1/chat/completions."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from events import named_events
from openai.types.responses import Response, ResponseStreamEvent
from program import quire, tiny_model

QUESTION = "What is the capital of France?"
MESSAGES = [{"role": "user", "content": QUESTION}]


class Weather(pydantic.BaseModel):
    city: Literal["Paris", "Oslo"]
    hourly: bool


WEATHER = {"name": "weather", "parameters": Weather.model_json_schema()}


def respond(server, **fields):
    body = {"input": QUESTION, "temperature": 0, "max_output_tokens": 40, **fields}
    return Response.model_validate(server.post("/v1/responses", **body))


def test_answers_as_chat_does_with_its_logprobs(server):
    sampling = {"temperature": 0.7, "top_p": 0.9, "seed": 5, "top_logprobs": 2}
    response = respond(server, instructions="Be brief.", include=["message.output_text.logprobs"], **sampling)
    messages = [{"role": "system", "content": "Be brief."}, *MESSAGES]
    chat = server.post("/v1/chat/completions", messages=messages, max_tokens=40, logprobs=True, **sampling)
    assert response.output_text == chat["choices"][0]["message"]["content"]
    logprobs = [entry.model_dump() for entry in response.output[0].content[0].logprobs]
    assert logprobs == chat["choices"][0]["logprobs"]["content"]
    assert response.usage.total_tokens == chat["usage"]["total_tokens"]
    assert (response.temperature, response.top_p, response.instructions) == (0.7, 0.9, "Be brief.")


def test_a_cut_off_stream_is_valid_and_ends_with_the_whole_answer(server):
    events = named_events(server, "/v1/responses", input=QUESTION, temperature=0, max_output_tokens=3)
    last = pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(events)[-1]
    assert (last.type, last.response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )
    text = "".join(event.get("delta", "") for event in events)
    assert text == last.response.output_text == respond(server, max_output_tokens=3).output_text != ""


def test_usage_counts_cached_tokens(server):
    fields = {"instructions": "You know all rivers. " * 30, "max_output_tokens": 1}
    respond(server, **fields)
    usage = respond(server, **fields).usage
    assert usage.input_tokens - 64 <= usage.input_tokens_details.cached_tokens < usage.input_tokens


def test_the_clients_stream_parses_structured_output(server):
    with server.client.responses.stream(
        model=server.model, input=QUESTION, temperature=0, text_format=Weather
    ) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Weather)


def test_a_call_and_its_result_go_back_in_as_in_chat(server):
    tools = [{"type": "function", **WEATHER}]
    (call,) = respond(server, tools=tools, tool_choice={"type": "function", "name": "weather"}).output
    Weather.model_validate_json(call.arguments)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain."}
    response = respond(server, input=[*MESSAGES, call.model_dump(), result], tools=tools, max_output_tokens=1)

    function = {"name": "weather", "arguments": call.arguments}
    turns = [
        {"role": "assistant", "tool_calls": [{"id": call.call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call.call_id, "content": "Rain."},
    ]
    chat = server.post(
        "/tokenize", messages=MESSAGES + turns, tools=[{"type": "function", "function": WEATHER}]
    )
    assert response.usage.input_tokens == chat["count"]


def test_a_request_shaped_like_codexs_calls_a_function_in_a_namespace(server):
    def item(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    events = named_events(
        server,
        "/v1/responses",
        instructions="You are a coding agent.",
        input=[item("developer", "Ask first."), item("user", "<cwd>/tmp</cwd>"), item("user", QUESTION)],
        tools=[
            {
                "type": "namespace",
                "name": "sky",
                "description": "",
                "tools": [{"type": "function", **WEATHER}],
            },
            {"type": "web_search", "external_web_access": False},
        ],
        tool_choice="required",
        parallel_tool_calls=False,
        reasoning={"effort": "medium", "summary": "auto"},
        include=["reasoning.encrypted_content"],
        store=False,
        prompt_cache_key="session",
        client_metadata={"turn": "1"},
    )
    assert events[-1]["type"] == "response.completed"
    (call,) = events[-1]["response"]["output"]
    assert (call["namespace"], call["name"]) == ("sky", "weather")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"max_output_tokens": 5000}, "max_output_tokens"),
        ({"input": "word " * 3000}, "input"),
        ({"top_logprobs": 21, "include": ["message.output_text.logprobs"]}, "top_logprobs"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": "nope"}}}}, "text.format.schema"),
    ],
)
def test_the_engines_refusals_name_this_apis_fields(server, fields, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        server.client.responses.create(model=server.model, **{"input": QUESTION, **fields})
    assert refusal.value.param.startswith(param)


def test_batch_files_may_ask_for_responses(tmp_path):
    bodies = [{"input": "Hi"}, {"input": "Hi", "max_output_tokens": 2, "stream": True}]
    rows = "".join(
        json.dumps({"method": "POST", "url": "/v1/responses", "body": body}) + "\n" for body in bodies
    )
    arguments = ["batch", *tiny_model(tmp_path / "model"), "-i", "-", "-o", "-", "--max-tokens", 5]
    lines = map(json.loads, quire(*arguments, stdin=rows).stdout.splitlines())
    lengths = {line["custom_id"]: line["response"]["body"]["usage"]["output_tokens"] for line in lines}
    assert lengths == {"1": 5, "2": 2}
