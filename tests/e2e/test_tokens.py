"""Token ids, prompt logprobs, lists of tokens, truncation and seeds, as trainers use them."""

import json
import math

import pytest
from program import quire, tiny_model
from serving import serve

COMPLETIONS, CHAT, GENERATE = "/v1/completions", "/v1/chat/completions", "/inference/v1/generate"
FLAGS = ["--logprobs-mode", "processed_logprobs", "--max-logprobs", 100, "--return-tokens-as-token-ids"]
FILTERS = {"temperature": 0.7, "top_k": 30, "top_p": 0.8, "repetition_penalty": 1.3, "bad_words": ["ab"]}
HELLO = [{"role": "user", "content": "Say hello."}]
IDS = {"return_token_ids": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    arguments = tiny_model(tmp_path_factory.mktemp("tokens") / "model", max_position_embeddings=512)
    template = "{% for m in messages %}{{ m.content }};{% endfor %}{% if ponder %}<think>{% endif %}"
    (arguments[0] / "chat_template.jinja").write_text(template)
    return [*arguments, *FLAGS, "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"]


@pytest.fixture(scope="module")
def tiny(model):
    with serve(*model) as running:
        yield running


def stream(server, path, **body):
    reply = server.http.post(path, json={**body, "stream": True})
    assert reply.status_code == 200, reply.text
    *events, done, _ = reply.text.split("\n\n")
    assert done == "data: [DONE]"
    return [json.loads(event.removeprefix("data: ")) for event in events if not event.startswith(":")]


def pieces(chunks, index=0):
    return [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]


def streamed_ids(chunks, index=0):
    return [token for piece in pieces(chunks, index) for token in piece["token_ids"]]


def first(server, path=COMPLETIONS, **body):
    return server.post(path, **body)["choices"][0]


def test_a_chat_has_its_ids_with_the_eos_and_rescores_to_the_same_bits(server):
    body = {"messages": HELLO, "structured_outputs": {"choice": ["Hello, world"]}, "logprobs": True, **IDS}
    reply = server.post(CHAT, **body, temperature=1.5)
    choice, prompt = reply["choices"][0], reply["prompt_token_ids"]
    assert prompt == server.post("/tokenize", messages=HELLO)["tokens"]
    assert server.post("/detokenize", tokens=choice["token_ids"])["prompt"] == "Hello, world<|im_end|>"
    assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", None)

    scored = first(server, prompt=prompt + choice["token_ids"], max_tokens=0, prompt_logprobs=0)
    again = zip(choice["token_ids"], scored["prompt_logprobs"][len(prompt) :], strict=True)
    sampled = [entry["logprob"] for entry in choice["logprobs"]["content"]]
    assert [position[str(token)]["logprob"] for token, position in again] == sampled


def test_a_bad_word_is_banned_after_a_space_too(server):
    body = {"prompt": "The capital of France is", "temperature": 0, "max_tokens": 2}
    assert "Paris" in first(server, **body)["text"]
    assert "Paris" not in first(server, **body, bad_words=["Paris"])["text"]


def test_ids_are_complete_under_reasoning_and_tool_calls(tiny):
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    body = {
        "messages": HELLO,
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "chat_template_kwargs": {"ponder": True},
        "thinking_token_budget": 3,
        "include_reasoning": False,
        "truncate_prompt_tokens": 50,
        "n": 2,
        "seed": 1,
        **IDS,
    }
    reply, chunks = tiny.post(CHAT, **body), stream(tiny, CHAT, **body)
    assert sum(len(choice["token_ids"]) for choice in reply["choices"]) == reply["usage"]["completion_tokens"]
    for choice in reply["choices"]:
        assert choice["finish_reason"] == "tool_calls"
        assert streamed_ids(chunks, choice["index"]) == choice["token_ids"]
    assert chunks[0]["prompt_token_ids"] == reply["prompt_token_ids"]
    assert not any("prompt_token_ids" in chunk for chunk in chunks[1:])


@pytest.mark.parametrize(
    ("stop", "text", "ids", "reason"),
    [
        ({"stop": "bc"}, "a", b"abc", "bc"),
        ({"stop_token_ids": [98]}, "a", b"ab", 98),
        ({}, "abcd", b"abcd", None),
    ],
)
def test_the_tokens_of_a_stop_are_among_the_ids(tiny, stop, text, ids, reason):
    body = {"prompt": "x", "trace_decode_token_ids": list(b"abcd"), **stop, **IDS}
    reply, chunks = tiny.post(COMPLETIONS, **body), stream(tiny, COMPLETIONS, **body)
    choice = reply["choices"][0]
    assert (choice["text"], choice["token_ids"], choice["stop_reason"]) == (text, list(ids), reason)
    assert reply["usage"]["completion_tokens"] == len(ids)
    assert (streamed_ids(chunks), pieces(chunks)[-1]["stop_reason"]) == (list(ids), reason)
    assert pieces(chunks)[0]["prompt_token_ids"] == choice["prompt_token_ids"] == list(b"x")


def test_prompt_logprobs_have_their_own_count_and_ranks(tiny):
    body = {"prompt": "abc", "max_tokens": 1, "seed": 1, "prompt_logprobs": 100}
    choice = first(tiny, **body, logprobs=1, echo=True)
    assert all(len(top) <= 2 for top in choice["logprobs"]["top_logprobs"][1:])
    assert choice["prompt_logprobs"][0] is None
    for token, position in zip(b"bc", choice["prompt_logprobs"][1:], strict=True):
        assert (next(iter(position)), position[str(token)]["decoded_token"]) == (str(token), chr(token))
        ranked = sorted(position.values(), key=lambda entry: -entry["logprob"])
        assert [entry["rank"] for entry in ranked[:100]] == list(range(1, 101))
    assert pieces(stream(tiny, COMPLETIONS, **body))[0]["prompt_logprobs"] == choice["prompt_logprobs"]

    fewer = first(tiny, **{**body, "prompt_logprobs": 0}, logprobs=5, echo=True)
    assert [len(position) for position in fewer["prompt_logprobs"][1:]] == [1, 1]
    assert all(len(top) >= 5 for top in fewer["logprobs"]["top_logprobs"][1:])
    messages = [{"role": "user", "content": "abc"}]
    chat = tiny.post(CHAT, messages=messages, max_tokens=1, n=2, prompt_logprobs=100)
    assert chat["prompt_logprobs"][:3] == choice["prompt_logprobs"]
    beside = first(tiny, prompt="abc", max_tokens=1, logprobs=100, echo=True, **IDS)
    assert (beside["prompt_logprobs"], len(beside["logprobs"]["tokens"])) == (choice["prompt_logprobs"], 1)


def test_processed_logprobs_add_up_to_one_and_a_trace_gives_them_again(tiny):
    body = {"prompt": "abc", "max_tokens": 20, "logprobs": 40, **FILTERS, **IDS}
    choice = first(tiny, **body)
    assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in choice["token_ids"]]
    for top in choice["logprobs"]["top_logprobs"]:
        assert sum(map(math.exp, top.values())) == pytest.approx(1, abs=1e-5)
        assert min(top.values()) == -9999
    assert first(tiny, **body, trace_decode_token_ids=choice["token_ids"])["logprobs"] == choice["logprobs"]
    only = first(tiny, **body, allowed_token_ids=[99], return_tokens_as_token_ids=False)["logprobs"]
    assert (only["tokens"], only["token_logprobs"]) == (["c"] * 20, [0] * 20)


def test_a_drawn_seed_gives_its_choice_again(tiny):
    body = {"prompt": ["a", "a"], "n": 2, "logprobs": 0, **IDS}
    choices = tiny.post(COMPLETIONS, **body)["choices"]
    assert len({tuple(choice["token_ids"]) for choice in choices}) == 4
    for choice in choices:
        assert 0 <= choice["seed"] < 2**53
        assert tiny.post(COMPLETIONS, **body, seed=choice["seed"])["choices"][choice["index"]] == choice

    chat = {"messages": HELLO, "max_tokens": 9}
    chunks = stream(tiny, CHAT, **chat, **IDS)
    assert first(tiny, CHAT, **chat, **IDS, seed=pieces(chunks)[0]["seed"])["token_ids"] == streamed_ids(
        chunks
    )
    message = tiny.post("/v1/messages", **chat)
    assert tiny.post("/v1/messages", **chat, seed=message["seed"])["content"] == message["content"]
    assert tiny.post("/v1/responses", input="a", max_output_tokens=1, seed=-7)["seed"] == -7
    assert first(tiny, prompt="a", temperature=0)["seed"] is None


def test_a_long_prompt_is_cut(tiny):
    def kept(prompt, **body):
        return bytes(first(tiny, prompt=prompt, max_tokens=2, **body, **IDS)["prompt_token_ids"])

    assert kept("a" * 600 + "bc", truncate_prompt_tokens=3) == b"abc"
    assert kept(list(b"abcd"), truncate_prompt_tokens=3, truncation_side="right") == b"abc"
    assert kept("ab", truncate_prompt_tokens=3) == b"ab"
    assert kept("a" * 600, truncate_prompt_tokens=-1) == b"a" * 510
    assert first(tiny, prompt="abcd", truncate_prompt_tokens=2, max_tokens=0, echo=True)["text"] == "cd"


def test_generate_agrees_with_completions(tiny):
    params = {"n": 2, "max_tokens": 6, "seed": 3, "logprobs": 2, "prompt_logprobs": 1, **FILTERS}
    wanted = tiny.post(COMPLETIONS, prompt=[5, 6], **params, **IDS)
    # With what TRL and prime-rl add.
    extras = {"output_kind": 2, "skip_special_tokens": False, "prompt_logprobs": True}
    body = {
        "token_ids": [5, 6],
        "sampling_params": params | extras,
        "features": None,
        "request_id": "r",
        **IDS,
    }
    reply = tiny.post(GENERATE, **body)
    chunks = stream(tiny, GENERATE, **body, stream_options={"include_usage": True})
    for whole in reply, chunks[0]:
        assert (whole["request_id"], whole["prompt_token_ids"]) == ("generate-tokens-r", [5, 6])
        assert whole["prompt_logprobs"] == wanted["choices"][0]["prompt_logprobs"]
    assert reply["usage"] == chunks[-1]["usage"] == wanted["usage"]
    for choice, other in zip(reply["choices"], wanted["choices"], strict=True):
        content = choice["logprobs"]["content"]
        assert choice["token_ids"] == other["token_ids"] == streamed_ids(chunks, choice["index"])
        assert [entry["token_id"] for entry in content] == other["token_ids"]
        assert [entry["token"] for entry in content] == other["logprobs"]["tokens"]
        tops = [{top["token"]: top["logprob"] for top in entry["top_logprobs"]} for entry in content]
        assert tops == other["logprobs"]["top_logprobs"]
    assert first(tiny, GENERATE, **body, output_mode="text")["text"] == wanted["choices"][0]["text"]


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"prompt_logprobs": 101}, "--max-logprobs"),
        ({"logprobs": 101, "prompt_logprobs": 0}, "--max-logprobs"),
        ({"prompt_logprobs": -1}, "prompt_logprobs"),
        ({"allowed_token_ids": []}, "allowed_token_ids"),
        ({"allowed_token_ids": [10**6]}, "allowed_token_ids"),
        ({"allowed_token_ids": [97], "bad_words": ["a"]}, "bad_words"),
        ({"bad_words": [""]}, "bad_words"),
        ({"bad_words": ["a" * 256] * 200}, "65536"),
        ({"trace_decode_token_ids": [-1]}, "trace_decode_token_ids"),
        ({"trace_decode_token_ids": [1] * 512}, "context length"),
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens"),
        ({"truncate_prompt_tokens": 513}, "truncate_prompt_tokens"),
        ({"logprob_token_ids": [1]}, "logprob_token_ids"),
    ],
)
def test_a_bad_field_is_named(tiny, fields, word):
    bodies = {COMPLETIONS: {"prompt": [1], **fields}, GENERATE: {"token_ids": [1], "sampling_params": fields}}
    for path, body in bodies.items():
        reply = tiny.http.post(path, json=body)
        assert reply.status_code == 400 and word in reply.text, reply.text


def test_a_batch_tells_seeds_that_the_server_takes(model, tiny):
    rows = [{"prompt": ["a", "a"], "n": 2, "logprobs": 30, **FILTERS, **IDS}, {"token_ids": [5, 6]}]
    text = "".join(json.dumps(row) + "\n" for row in rows)
    output = quire("batch", *model, "--max-tokens", 5, "-i", "-", "-o", "-", stdin=text).stdout
    bodies = {
        line["custom_id"]: line["response"]["body"] for line in map(json.loads, output.split("\n")[:-1])
    }
    assert bodies["1"]["choices"][0]["seed"] == 1
    for choice in bodies["1"]["choices"]:
        again = tiny.post(COMPLETIONS, **rows[0], max_tokens=5, seed=choice["seed"])
        assert again["choices"][choice["index"]] == choice
    again = tiny.post(GENERATE, **rows[1], sampling_params={"max_tokens": 5, "seed": 2})
    assert again["choices"] == bodies["2"]["choices"]
