"""Anthropic's /v1/messages on the default model, mostly against /v1/chat/completions."""

import json

import pytest
from events import named_events
from program import tiny_model
from serving import serve

MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
CITIES = [{"city": "Paris"}, {"city": "Oslo"}]
TOOLS = [{"name": "weather", "description": "Gets the forecast.", "input_schema": SCHEMA}]
GREEDY = {"messages": MESSAGES, "max_tokens": 40, "temperature": 0}


def send(server, **fields):
    return server.post("/v1/messages", **{**GREEDY, **fields})


def input_tokens(usage):
    return usage["input_tokens"] + usage["cache_read_input_tokens"]


def test_answers_as_chat_does_streamed_or_whole(server):
    message = send(server, system="Be brief.")
    turns = [{"role": "system", "content": "Be brief."}, *MESSAGES]
    chat = server.post("/v1/chat/completions", **{**GREEDY, "messages": turns})
    text = chat["choices"][0]["message"]["content"]
    assert (message["content"], message["stop_reason"]) == ([{"type": "text", "text": text}], "end_turn")
    assert input_tokens(message["usage"]) == chat["usage"]["prompt_tokens"]

    events = named_events(server, "/v1/messages", **GREEDY, system="Be brief.")
    assert "".join(event["delta"]["text"] for event in events[2:-3]) == text
    assert events[-2]["usage"]["output_tokens"] == chat["usage"]["completion_tokens"]


def test_a_last_assistant_message_is_continued_up_to_a_stop_sequence(server):
    prefill = {"role": "assistant", "content": "The capital of France is"}
    message = send(server, messages=[*MESSAGES, prefill], stop_sequences=["never", "."])
    assert message["content"] == [{"type": "text", "text": " Paris"}]
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", ".")


def test_structured_output(server):
    message = send(server, output_config={"format": {"type": "json_schema", "schema": SCHEMA}})
    assert json.loads(message["content"][0]["text"]) in CITIES


def test_a_call_and_its_result_go_back_in_and_are_counted(server):
    message = send(server, tools=TOOLS, tool_choice={"type": "any", "disable_parallel_tool_use": True})
    (call,) = message["content"]
    assert (call["name"], message["stop_reason"]) == ("weather", "tool_use")
    assert call["input"] in CITIES

    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Rain."}
    turns = [*MESSAGES, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    counted = server.post("/v1/messages/count_tokens", messages=turns, tools=TOOLS)["input_tokens"]
    assert counted == input_tokens(send(server, messages=turns, tools=TOOLS, max_tokens=0)["usage"])
    assert counted > input_tokens(message["usage"])


def test_requests_shaped_like_claude_codes_share_a_cached_prefix(server):
    def usage(nonce):
        system = [
            {"type": "text", "text": f"x-anthropic-billing-header: cc_entrypoint=cli; cch={nonce};"},
            {"type": "text", "text": "You write programs. " * 40, "cache_control": {"type": "ephemeral"}},
        ]
        events = named_events(
            server,
            "/v1/messages?beta=true",
            system=system,
            messages=MESSAGES,
            tools=TOOLS,
            max_tokens=32000,
            temperature=0,
            stop_sequences=[" "],
            metadata={"user_id": "someone"},
            thinking={"type": "adaptive"},
            output_config={"effort": "high"},
            context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        )
        return events[0]["message"]["usage"]

    usage("0aaa9")
    again = usage("36ee5")
    assert again["input_tokens"] <= 64 < again["cache_read_input_tokens"]


def test_the_context_ends_an_answer_that_may_be_longer(tmp_path):
    with serve(*tiny_model(tmp_path / "model")) as tiny:
        room = 256 - tiny.post("/v1/messages/count_tokens", messages=MESSAGES)["input_tokens"]
        for limit, reason in [(room, "max_tokens"), (room + 1, "model_context_window_exceeded")]:
            message = send(tiny, max_tokens=limit)
            assert (message["usage"]["output_tokens"], message["stop_reason"]) == (room, reason)


@pytest.mark.parametrize(
    ("fields", "status", "kind", "words"),
    [
        ({"system": "word " * 3000}, 400, "invalid_request_error", "prompt is too long"),
        ({"top_p": 2}, 400, "invalid_request_error", "top_p"),
        ({"model": "other"}, 404, "not_found_error", "'other'"),
    ],
)
def test_errors_have_anthropics_shape(server, fields, status, kind, words):
    reply = server.http.post("/v1/messages", json={**GREEDY, "stream": True, **fields})
    assert (reply.status_code, reply.json()["type"], reply.json()["error"]["type"]) == (status, "error", kind)
    assert words in reply.json()["error"]["message"]


def test_the_model_card_has_anthropics_fields(server):
    (card,) = server.http.get("/v1/models").json()["data"]
    assert (card["type"], card["display_name"], card["max_input_tokens"]) == ("model", card["id"], 2048)
