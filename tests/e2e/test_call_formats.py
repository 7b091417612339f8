"""The families with their own syntax for calls and reasoning, in every API and in batch."""

import json

import pytest
from program import SMALL_MACHINE, quire
from serving import serve
from test_tools import (
    ARGUMENTS,
    RAMBLE,
    RECITE,
    SCHEMA,
    WEATHER,
    Family,
    ask,
    assert_valid_calls,
    calls_of,
    save_reciting_model,
)


def with_members(head, member, tail):
    return head + "{% for k, v in c.arguments | items %}" + member + "{% endfor %}" + tail


# A token has one successor, so a marker that comes twice is a part of other tokens.
FAMILIES = {
    "qwen3_xml": Family(
        with_members("<tool_call><function={{ c.name }}>", "<parameter={{ k }}>{{ v }}</parameter>", ""),
        [
            "<tool_call>",
            "\n<function=weather>\n<parameter=city>\nAt",
            "lantis\n</para",
            "meter>\n</function>\n",
            "</tool_call>",
        ],
        [],
        ("<think>", "\nHmm.\n"),
    ),
    "gemma4": Family(
        with_members("<|tool_call>call:{{ c.name }}{ ", "{{ k }}:{{ v }}", "}"),
        [
            "<|tool_call>",
            'call:weather{city:<|"|>At',
            'lantis<|"|>}',
            "<tool_call|>",
            "<|tool_response>",
            "Wet",
        ],
        ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>"],
        ("<|channel>", "thought\nHmm.\n", "<channel|>"),
    ),
    "harmony": Family(
        " to=functions.{{ c.name }}<|channel|>commentary<|message|>{{ c.arguments | tojson }}",
        [
            "<|channel|>commentary to=functions.weather ",
            "<|constrain|>",
            "json<|message|>",
            ARGUMENTS,
            "<|call|>",
            "Wet",
        ],
        ["<|end|>", "<|start|>", "<|constrain|>", "<|call|>"],
        ("<|channel|>analysis<|message|>", "Hmm.", "<|end|>", "<|start|>", "assistant"),
    ),
    "pythonic": Family(
        with_members("[{{ c.name }}(", "{{ k }}={{ v }}", ")]"),
        ["[weather(", "city='At", "lantis')]"],
        ["[THINK]", "[/THINK]"],
        ("[THINK]", "Hmm.", "[/THINK]"),
    ),
}
QUESTION = [{"role": "user", "content": RECITE}]


@pytest.fixture(scope="module", params=FAMILIES)
def folder(request, tmp_path_factory):
    return save_reciting_model(tmp_path_factory.mktemp("model"), FAMILIES[request.param])


@pytest.fixture(scope="module")
def reciter(folder):
    with serve(folder, *SMALL_MACHINE) as running:
        yield running


def test_chat_has_the_reasoning_and_the_call(reciter):
    (choice,) = ask(reciter, RECITE).choices
    assert (choice.finish_reason, choice.message.content, choice.message.reasoning) == (
        "tool_calls",
        None,
        "Hmm.",
    )
    assert calls_of(choice) == [["weather", ARGUMENTS]]


def test_responses_and_messages_have_them_too(reciter):
    tool = {"type": "function", **WEATHER["function"]}
    thought, call = reciter.post("/v1/responses", input=QUESTION, tools=[tool], seed=1)["output"]
    assert (thought["content"][0]["text"], call["name"], call["arguments"]) == ("Hmm.", "weather", ARGUMENTS)

    tool = {"name": "weather", "input_schema": SCHEMA}
    reply = reciter.post("/v1/messages", messages=QUESTION, tools=[tool], max_tokens=32)
    thought, call = reply["content"]
    assert (thought["thinking"], call["input"], reply["stop_reason"]) == (
        "Hmm.",
        json.loads(ARGUMENTS),
        "tool_use",
    )


def test_batch_has_them_too(folder):
    row = json.dumps({"messages": QUESTION, "tools": [WEATHER]})
    line = json.loads(quire("batch", folder, *SMALL_MACHINE, "-i", "-", "-o", "-", stdin=row).stdout)
    message = line["response"]["body"]["choices"][0]["message"]
    assert (message["reasoning"], message["tool_calls"][0]["function"]["arguments"]) == ("Hmm.", ARGUMENTS)


def test_forced_and_strict_calls_obey_the_schema(reciter):
    single = {"parallel_tool_calls": False}
    strict = {"type": "function", "function": {**WEATHER["function"], "strict": True}}
    (choice,) = ask(reciter, RECITE, tools=[strict], **single).choices
    assert choice.message.reasoning == "Hmm."
    assert_valid_calls(choice)
    for choice in ask(reciter, RAMBLE, tool_choice="required", n=4, **single).choices:
        assert_valid_calls(choice)


def test_a_response_format_leaves_room_for_reasoning_within_its_budget(reciter):
    shape = {"type": "json_schema", "json_schema": {"name": "yes", "schema": {"const": True}}}
    budget = {"thinking_token_budget": 1}
    (choice,) = ask(reciter, RECITE, response_format=shape, tool_choice="none", extra_body=budget).choices
    assert (choice.finish_reason, choice.message.content) == ("stop", "true")
    assert choice.message.reasoning == "Hmm."


def test_a_stop_string_does_not_match_in_a_special_marker(tmp_path):
    family = Family("", ["Yes | no"], ["<|channel>", "<channel|>"], FAMILIES["gemma4"].thought)
    with serve(save_reciting_model(tmp_path, family), *SMALL_MACHINE) as server:
        (choice,) = ask(server, RECITE, stop="|").choices
    assert (choice.message.reasoning, choice.message.content) == ("Hmm.", "Yes ")
