"""Tool calls and reasoning, through the real program and the official client."""

import dataclasses
import itertools
import json

import numpy
import pytest
import safetensors.numpy
from program import SMALL_MACHINE, TINY_CONFIG, quire
from serving import serve
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CITIES = ["Oslo", "Łódź"]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": CITIES}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "days"],
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
CLOCK = {"type": "function", "function": {"name": "clock"}}
RECITE, RAMBLE = "!", "?"
THOUGHT = ["<think>", "\nHm", "m.\n", "</think>", "\n\n"]
ARGUMENTS = '{"city": "Atlantis"}'


@dataclasses.dataclass
class Family:
    template_call: str  # How its template writes the call `c`.
    script: list  # The tokens of an answer that calls `weather` with ARGUMENTS.
    special: list
    thought: tuple = tuple(THOUGHT)  # The tokens before the script. The template mentions the first.


def in_json(key, before=""):
    return [before + '{"name": "wea', f'ther", "{key}": ', '{"city": "At', 'lantis"}}']


HERMES_SCRIPT = ["<tool_call>", *in_json("arguments", "\n"), "\n</tool", "_call>"]
FAMILIES = {
    "hermes": Family("<tool_call>{{ c | tojson }}</tool_call>", HERMES_SCRIPT, []),
    "no tools in the template": Family("", HERMES_SCRIPT, ["<tool_call>", "<think>", "</think>"]),
    "llama3": Family(
        '{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}',
        ["<|python_tag|>", *in_json("parameters")],
        ["<|python_tag|>"],
    ),
    "mistral array": Family(
        "[TOOL_CALLS][{{ c | tojson }}]", ["[TOOL_CALLS]", " [", *in_json("arguments"), "]"], ["[TOOL_CALLS]"]
    ),
    "mistral named": Family(
        "[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}",
        ["[TOOL_CALLS]", "weather", "[ARGS]", '{"city": "At', 'lantis"}'],
        ["[TOOL_CALLS]", "[ARGS]"],
    ),
}


def save_reciting_model(folder, family):
    """After RECITE it writes the thought and the script. After any other token, all are equally likely."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>", *family.special])
    tokenizer.add_tokens([t for t in (*family.thought, *family.script) if tokenizer.token_to_id(t) is None])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<end>"}')
    (folder / "chat_template.jinja").write_text(
        "{# " + family.thought[0] + " #}{{ tools | tojson if tools }}{% for m in messages %}"
        "{% for c in m.tool_calls | default([]) | map(attribute='function') %}"
        + family.template_call
        + "{% endfor %}{{ m.content }}{% endfor %}"
    )

    vocab, hidden, inner = (
        tokenizer.get_vocab_size(),
        TINY_CONFIG["hidden_size"],
        TINY_CONFIG["intermediate_size"],
    )
    config = {"vocab_size": vocab, "max_position_embeddings": 8192, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps({**TINY_CONFIG, **config}))
    layer = {
        **{f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"},
        **{f"mlp.{name}_proj": (inner, hidden) for name in ("gate", "up")},
        "mlp.down_proj": (hidden, inner),
        "input_layernorm": hidden,
        "post_attention_layernorm": hidden,
    }
    tensors = {f"model.layers.0.{name}": numpy.zeros(shape) for name, shape in layer.items()}
    tensors["model.norm"] = numpy.ones(hidden)
    embedding = tensors["model.embed_tokens"] = numpy.zeros((vocab, hidden))
    head = tensors["lm_head"] = numpy.zeros((vocab, hidden))
    chain = map(tokenizer.token_to_id, [RECITE, *family.thought, *family.script, "<end>"])
    for channel, (token, successor) in enumerate(itertools.pairwise(chain)):
        embedding[token, channel], head[successor, channel] = 1, 8
    weights = {f"{name}.weight": tensor.astype("float32") for name, tensor in tensors.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module", params=FAMILIES)
def reciter(request, tmp_path_factory):
    folder = save_reciting_model(tmp_path_factory.mktemp("model"), FAMILIES[request.param])
    with serve(folder, *SMALL_MACHINE) as running:
        yield running


def ask(server, text, **fields):
    """The whole reply, which must be what the client puts together from the stream."""
    fields = {"messages": [{"role": "user", "content": text}], "tools": [WEATHER, CLOCK], "seed": 1, **fields}
    whole = server.client.chat.completions.create(model=server.model, **fields)
    streamed = [{"content": "", "reasoning": "", "calls": []} for _ in whole.choices]
    for chunk in server.client.chat.completions.create(model=server.model, stream=True, **fields):
        (choice,) = chunk.choices
        so_far = streamed[choice.index]
        so_far["content"] += choice.delta.content or ""
        so_far["reasoning"] += getattr(choice.delta, "reasoning", "")
        so_far["finish"] = choice.finish_reason
        for call in choice.delta.tool_calls or []:
            assert bool(call.id) == bool(call.function.name) == (call.index == len(so_far["calls"]))
            if call.id:
                so_far["calls"].append([call.function.name, ""])
            so_far["calls"][call.index][1] += call.function.arguments
    assert streamed == [
        {
            "content": choice.message.content or "",
            "reasoning": getattr(choice.message, "reasoning", ""),
            "calls": calls_of(choice),
            "finish": choice.finish_reason,
        }
        for choice in whole.choices
    ]
    return whole


def calls_of(choice):
    return [[call.function.name, call.function.arguments] for call in choice.message.tool_calls or []]


def assert_valid_calls(choice):
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    for name, text in calls_of(choice):
        arguments = json.loads(text)
        if name == "clock":
            assert arguments == {}
        else:
            assert list(arguments) == ["city", "days"]
            assert arguments["city"] in CITIES and 1 <= arguments["days"] <= 9


def test_a_thought_and_a_call_get_their_own_fields(reciter):
    reply = ask(reciter, RECITE)
    (choice,) = reply.choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert calls_of(choice) == [["weather", ARGUMENTS]]
    assert choice.message.reasoning == choice.message.reasoning_content == "Hmm."
    assert reply.usage.completion_tokens_details.reasoning_tokens == 4


def test_a_call_that_is_not_allowed_stays_text(reciter):
    for fields in ({"tool_choice": "none"}, {"tools": [CLOCK]}):
        (choice,) = ask(reciter, RECITE, **fields).choices
        assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
        assert ARGUMENTS in choice.message.content


def test_a_call_that_is_cut_off_says_length(reciter):
    last_of_arguments = ask(reciter, RECITE, parallel_tool_calls=False).usage.completion_tokens
    (choice,) = ask(reciter, RECITE, max_tokens=last_of_arguments - 1).choices
    assert (choice.finish_reason, calls_of(choice)) == ("length", [["weather", '{"city": "At']])


def test_a_reply_and_its_result_go_back_in(reciter):
    call = ask(reciter, RECITE).choices[0].message
    result = {"role": "tool", "tool_call_id": call.tool_calls[0].id, "content": "Wet."}
    messages = [{"role": "user", "content": "Hi"}, call.to_dict(), result]
    tokens = reciter.post("/tokenize", messages=messages, tools=[WEATHER])["tokens"]
    prompt = reciter.post("/detokenize", tokens=tokens)["prompt"]
    assert all(text in prompt for text in ("Łódź", ARGUMENTS, "Wet."))


def test_forced_calls_of_a_random_model_obey_their_schemas(reciter):
    choices = ask(reciter, RAMBLE, tool_choice="required", n=24, stop=["\n", "}"]).choices
    for choice in choices:
        assert_valid_calls(choice)
    assert max(len(calls_of(choice)) for choice in choices) > 1

    alarm = {"type": "function", "function": {"name": "alarm"}}
    choices = ask(reciter, RAMBLE, tools=[CLOCK, alarm], tool_choice="required", n=24).choices
    assert {tuple(call) for choice in choices for call in calls_of(choice)} == {
        ("clock", "{}"),
        ("alarm", "{}"),
    }

    either = {"name": "either", "parameters": {"anyOf": [{"type": "null"}, {"maxProperties": 0}]}}
    choices = ask(
        reciter, RAMBLE, tools=[{"function": either}], tool_choice={"function": either}, n=8
    ).choices
    assert [json.loads(text) for choice in choices for _, text in calls_of(choice)] == [{}] * 8

    named = {"type": "function", "function": {"name": "weather"}}
    for choice in ask(reciter, RAMBLE, tool_choice=named, n=8).choices:
        assert_valid_calls(choice)
        assert [name for name, _ in calls_of(choice)] == ["weather"]


def test_a_strict_or_forced_tool_gets_valid_arguments_after_the_thought(reciter):
    strict = {"type": "function", "function": {**WEATHER["function"], "strict": True}}
    for fields in ({"tools": [strict, CLOCK]}, {"tool_choice": "required"}):
        (choice,) = ask(reciter, RECITE, parallel_tool_calls=False, **fields).choices
        assert_valid_calls(choice)
        assert choice.message.reasoning == "Hmm."


def test_the_prompt_may_open_the_thought(reciter):
    begun = {"messages": [{"role": "assistant", "content": "<think>"}], "tool_choice": "required"}
    (choice,) = ask(reciter, "", **begun, extra_body={"continue_final_message": True}).choices
    assert_valid_calls(choice)
    assert choice.message.reasoning == "\nHmm."


def test_a_shape_leaves_room_for_a_thought_and_a_call(reciter):
    shape = {"structured_outputs": {"choice": ["\nyes"]}}
    (choice,) = ask(reciter, RECITE, extra_body=shape).choices
    assert calls_of(choice) == [["weather", ARGUMENTS]]
    (choice,) = ask(reciter, RECITE, extra_body=shape, tool_choice="none").choices
    assert (choice.message.reasoning, choice.message.content) == ("Hmm.", "\nyes")


def test_the_terminal_shows_the_thought(tmp_path):
    folder = save_reciting_model(tmp_path, Family("", ["Yes."], []))
    answer = "<think>\nHmm.\n</think>\n\nYes.\n"
    assert quire("generate", folder, *SMALL_MACHINE, "--chat", "--prompt", RECITE).stdout == answer
    assert quire("chat", folder, *SMALL_MACHINE, stdin=f"{RECITE}\n").stdout == answer


def test_the_default_model_fills_in_a_forced_call(server):
    question = "What is the weather in Oslo for the next 5 days?"
    fields = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False, "temperature": 0}
    (choice,) = ask(server, question, **fields).choices
    assert_valid_calls(choice)
    assert json.loads(calls_of(choice)[0][1])["city"] == "Oslo"
