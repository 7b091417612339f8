"""The limits of docs/api.md, on a server that has little memory to spare."""

import concurrent.futures
import json
import os
import re
import resource
from pathlib import Path

import httpx
import pytest
from program import tiny_model
from serving import TIMEOUT_SECONDS, serve, wait_until

MIB = 2**20
SPARE_BYTES = 256 * MIB
COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
CONTEXT = 4096
TEMPLATE = """
{%- for i in range(loops or 0) %}{% for j in range(loops) %}{% set copy = piece ~ j %}{% endfor %}{% endfor %}
{%- for i in range(copies or 0) %}{{ piece }}{% endfor %}
{%- for m in messages %}{{ m.content }};{% endfor %}"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits") / "model"
    arguments = tiny_model(folder, max_position_embeddings=CONTEXT)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return arguments


@pytest.fixture(scope="module")
def capped(model):
    with serve(*model) as server:
        process = Path(f"/proc/{server.process.pid}")
        if "san.so" not in (process / "maps").read_text():  # A sanitizer needs several times as much.
            cap = 1024 * int(re.search(r"VmData:\s+(\d+)", (process / "status").read_text())[1]) + SPARE_BYTES
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server


def repeated(item, count):
    """The text of an array. It is much quicker to make than by json.dumps."""
    return f"[{f'{item},' * (count - 1)}{item}]"


def raw(field, text):
    return COMPLETIONS, f'{{"prompt": "a", "{field}": {text}}}'


def completion(**fields):
    return COMPLETIONS, json.dumps({"prompt": "a", "max_tokens": 1, **fields})


def chat(**fields):
    return CHAT, json.dumps({"messages": [{"role": "user", "content": "a"}], "max_tokens": 1, **fields})


def keys(count, value):
    return {str(key): value for key in range(count)}


def tools(count, **function):
    return [{"type": "function", "function": {"name": f"f{i}", **function}} for i in range(count)]


def calls_with_values(count):
    call = {"id": "a", "function": {"name": "f", "arguments": f'{{"a": {repeated(0, count // 16)}}}'}}
    return [{"role": "assistant", "tool_calls": 16 * [call]}]


REFUSALS = {
    "the body": (lambda: (COMPLETIONS, " " * (32 * MIB + 1)), "limit of 32 MiB"),
    "nesting": (lambda: raw("user", "[" * 31 * MIB), "limit of 128 levels"),
    "keys": (lambda: completion(logit_bias=keys(16385, 1)), "limit of 16384 keys"),
    "values": (lambda: raw("prompt", repeated(1, 15 * MIB)), "limit of 8388608 values"),
    "arrays": (lambda: raw("user", repeated("[]", 4 * MIB)), "limit of 1048576 strings, keys, arrays"),
    "values beside token ids": (lambda: raw("user", repeated(0, MIB)), "limit of 1048576 JSON values"),
    "values in calls": (lambda: chat(messages=calls_with_values(MIB)), "limit of 1048576 JSON values"),
    "a prompt": (lambda: completion(prompt="a" * 5000), f"{CONTEXT} tokens. The prompt has 5000 tokens"),
    "a huge prompt": (lambda: raw("prompt", f'"{"a" * 31 * MIB}"'), "The prompt has at least 65408 tokens"),
    "a huge message": (
        lambda: chat(messages=[{"role": "user", "content": "a" * 2 * MIB}]),
        "The prompt has at least 65408 tokens",
    ),
    "tokenizing": (
        lambda: ("/tokenize", json.dumps({"prompt": "a" * (4 * MIB + 1)})),
        "has 4194305 tokens, and the limit is 4194304",
    ),
    "n": (lambda: completion(n=129), "n must be from 1 to 128"),
    "prompts": (lambda: completion(prompt=4097 * ["a"]), "limit is 4096"),
    "choices": (lambda: completion(prompt=33 * ["a"], n=128), "from 1 to 4096, but is 4224"),
    "logprobs": (lambda: completion(logprobs=21), "logprobs must be from 0 to 20"),
    "echoed logprobs": (
        lambda: completion(prompt="a" * 2000, n=128, echo=True, logprobs=20),
        "is 5376000, and the limit is 4194304",
    ),
    "echoed text": (
        lambda: completion(prompt=300 * ["a" * 4000], n=128, echo=True),
        "limit of 128 MiB of text",
    ),
    "stop strings": (lambda: completion(stop=257 * ["a"]), "limit is 256"),
    "a stop string": (lambda: completion(stop="a" * 1025), "limit is 1024"),
    "messages": (lambda: chat(messages=16385 * [{"role": "user", "content": ""}]), "limit is 16384"),
    "tools": (lambda: chat(tools=tools(1025)), "limit is 1024"),
    "a regex": (lambda: completion(guided_regex="a" * (4 * MIB + 1)), "limit is 4194304"),
    "a schema": (lambda: completion(guided_json={"const": "a" * 4 * MIB}), "limit is 4194304"),
    "a template's steps": (
        lambda: chat(chat_template_kwargs={"loops": 1000, "piece": "a" * 65536}),
        "limit of 50000000 steps",
    ),
    "a template's output": (
        lambda: chat(chat_template_kwargs={"copies": 100_000, "piece": "a" * 65536}),
        "limit of 64 MiB",
    ),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_the_limit_and_the_server_goes_on(capped, name):
    request, words = REFUSALS[name]
    path, body = request()
    reply = capped.http.post(path, content=body)
    assert reply.status_code == (413 if name == "the body" else 400), reply.text[:500]
    assert words in reply.json()["error"]["message"]
    assert capped.post(COMPLETIONS, prompt="a", max_tokens=2)["usage"]["completion_tokens"] == 2


def test_a_long_text_just_within_the_limit_is_counted_exactly(capped):
    messages = [{"role": "user", "content": "é" * (2 * MIB - 1) + "a"}]
    assert capped.post("/v1/messages/count_tokens", messages=messages) == {"input_tokens": 4 * MIB}


# Each branch is compared with every other.
SLOW_SCHEMA = {"oneOf": [{"const": str(number)} for number in range(20_000)]}


def constrained(server, schema, **options):
    body = {"prompt": "a", "max_tokens": 9, "guided_json": schema}
    return server.http.post(COMPLETIONS, json=body, **options)


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")


def test_a_slow_schema_is_refused_holds_up_no_other_and_is_not_tried_again(model):
    with serve(*model, "--max-grammar-seconds", 1) as server, concurrent.futures.ThreadPoolExecutor() as pool:
        start = cpu_seconds(server)
        slow = pool.submit(constrained, server, SLOW_SCHEMA)
        assert constrained(server, {"const": "abc"}).json()["choices"][0]["text"] == '"abc"'
        refusal = slow.result(TIMEOUT_SECONDS)
        assert refusal.status_code == 400 and "limit of 1 s (--max-grammar-seconds)" in refusal.text
        first = cpu_seconds(server)
        assert constrained(server, SLOW_SCHEMA).text == refusal.text
        assert cpu_seconds(server) - first < (first - start) / 2


def test_a_hang_up_ends_the_compiling(model):
    with serve(*model, "--max-grammar-seconds", 8) as server:
        with pytest.raises(httpx.ReadTimeout):
            constrained(server, SLOW_SCHEMA, timeout=0.3)
        wait_until(lambda: re.search(r'status="499".*} 1', server.http.get("/metrics").text))
