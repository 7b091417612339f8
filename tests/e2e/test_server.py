"""The HTTP API, through the real program and the official client."""

import json
import re
import subprocess

import httpx
import openai
import pytest
from serving import QUIRE, ROOT, serve, wait_until

PROMPT = "The capital of Italy is Rome. The capital of France is"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"


def complete(server, prompt=PROMPT, **fields):
    fields = {"temperature": 0, "max_tokens": 4, **fields}
    return server.client.completions.create(model=server.model, prompt=prompt, extra_body=fields)


def chat(server, messages=QUESTION, stream=False, **fields):
    fields = {"temperature": 0, **fields}
    return server.client.chat.completions.create(
        model=server.model, messages=messages, stream=stream, extra_body=fields
    )


def token_id(server, text):
    (token,) = server.post("/tokenize", prompt=text)["tokens"]
    return token


def favouring(server, text):
    return {"logit_bias": {token_id(server, text): 100}}


def test_a_streamed_chat_answers_as_a_whole_one_does(server):
    whole = chat(server, max_tokens=40)
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = chat(server, stream=True, max_tokens=40, stream_options=options)
    assert "Paris" in whole.choices[0].message.content
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert [chunk.choices[0].delta.role for chunk in chunks[:2]] == ["assistant", None]
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "stop"
    assert chunks[0].usage.completion_tokens >= 1
    assert chunks[-1].usage.total_tokens == last.usage.total_tokens == whole.usage.total_tokens
    assert last.system_fingerprint == whole.system_fingerprint is not None


def test_the_model_can_be_retrieved_by_name(server):
    assert server.client.models.retrieve(server.model).max_model_len == 2048
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("another")


def test_min_tokens_puts_off_the_end(server):
    reply = complete(server, min_tokens=3, max_tokens=9, **favouring(server, "<|im_end|>"))
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (4, "stop")


def test_repetition_penalty_counts_the_prompt(server):
    prompt = f"I live in Paris. {PROMPT}"
    assert complete(server, prompt, max_tokens=1).choices[0].text == " Paris"
    assert complete(server, prompt, max_tokens=1, repetition_penalty=10).choices[0].text != " Paris"


def test_the_stop_can_be_kept(server):
    assert complete(server, stop="ar").choices[0].text == " P"
    assert complete(server, stop="ar", include_stop_str_in_output=True).choices[0].text == " Par"
    paris = [token_id(server, " Paris")]
    assert complete(server, stop_token_ids=paris).choices[0].text == ""
    assert complete(server, stop_token_ids=paris, include_stop_str_in_output=True).choices[0].text == " Paris"


def test_logprobs_end_at_a_stop_string(server):
    reply = complete(server, stop="Paris", logprobs=0, max_tokens=30)
    assert (reply.choices[0].logprobs.tokens, reply.usage.completion_tokens) == ([" Paris"], 1)


def test_special_tokens_are_shown_on_request(server):
    fields = {"max_tokens": 2, **favouring(server, "<|im_start|>")}
    assert complete(server, **fields).choices[0].text == ""
    assert complete(server, skip_special_tokens=False, **fields).choices[0].text == "<|im_start|>" * 2


def test_the_final_message_can_be_continued(server):
    messages = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    reply = chat(server, messages, continue_final_message=True, max_tokens=1)
    assert reply.choices[0].message.content == " Paris"


def test_echo_streams_each_prompt_once_for_each_choice(server):
    prompts = ["café 🦜", "Two"]
    fields = {"echo": True, "n": 2, "logprobs": 0, "max_tokens": 2, **favouring(server, " the")}
    texts, offsets = [""] * 4, [[] for _ in range(4)]
    for chunk in server.client.completions.create(model=server.model, prompt=prompts, stream=True, **fields):
        (choice,) = chunk.choices
        texts[choice.index] += choice.text
        offsets[choice.index] += choice.logprobs.text_offset
    assert texts == ["café 🦜 the the"] * 2 + ["Two the the"] * 2
    assert [found[-2:] for found in offsets] == [[6, 10]] * 2 + [[3, 7]] * 2


def test_every_field_that_the_docs_call_refused_is(server):
    table = (ROOT / "docs/api.md").read_text().split("| Kind | Fields |")[1].split("\n\n")[0]
    fields = re.findall(r"`(\w+)`", table)
    assert len(fields) > 20
    for field in fields:
        with pytest.raises(openai.BadRequestError) as refusal:
            chat(server, max_tokens=1, **{field: {"best_of": 2, "echo": True}.get(field, {"a": 1})})
        assert refusal.value.param == field
        assert "supported" in refusal.value.message


@pytest.mark.parametrize("path", ["/v1/images/generations", "/page/none.js"])
def test_other_apis_are_unknown(server, path):
    reply = server.http.post(path, json={"messages": QUESTION})
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "unknown_url")


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"max_completion_tokens": -1}, "max_completion_tokens", "max_completion_tokens must"),
        ({"max_completion_tokens": 2048}, "max_completion_tokens", "and max_completion_tokens asks"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs", "top_logprobs must"),
        ({"messages": [{"role": "user", "content": "one " * 3000}]}, "messages", "The prompt has"),
    ],
)
def test_errors_use_the_callers_names(server, fields, param, words):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(server, **fields)
    assert refusal.value.param == param
    assert words in refusal.value.body["message"]


def test_bad_ids_are_refused_even_when_echoed(server):
    for token in (-1, 2**31 - 1):
        with pytest.raises(openai.BadRequestError, match="prompt"):
            complete(server, [5, token], echo=True)


def test_a_body_needs_no_content_type(server):
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
    body = json.dumps({"prompt": " a" * 10_000})
    assert server.http.post("/tokenize", content=body, headers=as_curl_sends).json()["count"] == 10_000


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_is_refused(server, chunked):
    body = b" " * (32 * 2**20 + 1)
    reply = server.http.post(COMPLETIONS, content=iter([body]) if chunked else body)
    assert reply.status_code == 413
    assert "32 MiB" in reply.json()["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_cancels_the_work(server, stream):
    aborted = 'vllm:request_success_total{finished_reason="abort"'

    def aborts():
        return float(re.search(rf"{re.escape(aborted)}.* (\S+)", server.http.get("/metrics").text)[1])

    aborts_before, tokens_before = aborts(), server.metric("vllm:generation_tokens_total")
    body = {"prompt": "a", "max_tokens": 2000, "ignore_eos": True, "stream": stream}
    if stream:
        with server.http.stream("POST", COMPLETIONS, json=body) as reply:
            next(reply.iter_lines())
    else:
        with pytest.raises(httpx.ReadTimeout):
            server.http.post(COMPLETIONS, json=body, timeout=0.3)
    wait_until(lambda: aborts() == aborts_before + 1 and server.metric("vllm:num_requests_running") == 0)
    assert server.metric("vllm:generation_tokens_total") - tokens_before < 2000


def test_a_taken_port_fails_before_the_model_loads(server, tmp_path):
    port = str(httpx.URL(server.url).port)
    result = subprocess.run([QUIRE, "serve", tmp_path, "--port", port], capture_output=True, text=True)
    assert result.returncode != 0
    assert f"127.0.0.1:{port}: Address already in use" in result.stderr


def test_a_name_and_a_template_of_ones_own(long_model, tmp_path):
    template = tmp_path / "own.jinja"
    template.write_text("{{ greeting }} {{ messages[0].content }}")
    with serve(*long_model, "--served-model-name", 'a "b"\\', "--chat-template", template) as server:
        assert server.model == 'a "b"\\'
        assert 'model_name="a \\"b\\"\\\\"' in server.http.get("/metrics").text
        fields = {
            "messages": [{"role": "user", "content": "you"}],
            "chat_template_kwargs": {"greeting": "Hi"},
        }
        assert bytes(server.post("/tokenize", **fields)["tokens"]) == b"Hi you"
        assert chat(server, max_tokens=1, **fields).usage.prompt_tokens == 6


def test_the_tokenizers_end_token_ends_a_choice(long_model, tmp_path):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<end>"}')
    with serve(*long_model) as server:
        assert complete(server, **favouring(server, "<end>")).usage.completion_tokens == 1
        assert complete(server, ignore_eos=True, **favouring(server, "<end>")).usage.completion_tokens == 4


def test_speculation_changes_no_stream_even_if_it_stops_within_a_step(server):
    months = "January February March April May June July August September October November December\n"

    def stream(engine):
        fields = {
            "prompt": months * 2 + "January February",
            "max_tokens": 30,
            "logprobs": 1,
            "stop": "st Sep",
        }
        *chunks, last = engine.client.completions.create(
            model=engine.model, temperature=0, stream=True, stream_options={"include_usage": True}, **fields
        )
        return [chunk.choices for chunk in chunks], last.usage.completion_tokens, last.system_fingerprint

    accepted = "vllm:spec_decode_num_accepted_tokens_total"
    before = server.metric(accepted)
    choices, tokens, _ = streamed = stream(server)
    assert server.metric("vllm:spec_decode_num_draft_tokens_total") >= server.metric(accepted) >= before + 4
    assert "".join(choice.text for (choice,) in choices) == " March April May June July Augu"
    assert tokens == 7
    with serve("--device", "cpu", "--threads", 1, "--num-speculative-tokens", 0) as plain:
        assert stream(plain) == streamed
        assert plain.metric(accepted) == 0
