"""One process with a chat model, an embedding model and classifiers."""

import collections
import contextlib
import http.client
import json
import re

import pytest
from program import SMALL_MACHINE, extra_models, failure, quire, tiny_encoder, tiny_model
from serving import serve, wait_until

CHAT, EMBEDDINGS, RERANK = "/v1/chat/completions", "/v1/embeddings", "/v1/rerank"
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 24, "seed": 1, "logprobs": True}
PAIRS = {"query": "a", "documents": ["b", "cd"]}
# Hundreds of times the work of the other requests. The tests let little of it be done.
BULK = {"model": "embed", "input": [f"{index:250}" for index in range(2048)]}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Entries for --extra-model, by name."""
    root = tmp_path_factory.mktemp("models")
    chat = {"model": str(tiny_model(root / "chat")[0]), "load_format": "dummy", "kv_cache_memory_bytes": "1M"}
    return {
        "embed": tiny_encoder(root / "embed", hidden_size=256, num_hidden_layers=4, num_attention_heads=4),
        "chat": chat | {"served_model_name": ["chat", "alias"]},
        "labels": tiny_encoder(root / "labels", labels=3),
        "rerank": tiny_encoder(root / "rerank", labels=1),
    }


def config_of(folder, *entries, **options):
    path = folder / "quire.json"
    path.write_text(json.dumps({"device": "cpu", "threads": 1, "models": entries, **options}))
    return "--config", path


@pytest.fixture(scope="module")
def all_four(models, tmp_path_factory):
    config = config_of(tmp_path_factory.mktemp("config"), *models.values(), max_num_queued_reqs=2)
    with serve(*config) as server:
        yield server


def metric(server, name, model):
    return float(
        re.search(rf'^{name}{{model_name="{model}"}} (\S+)$', server.http.get("/metrics").text, re.M)[1]
    )


def embeddings_in_hand(server):
    return sum(metric(server, f"vllm:num_requests_{state}", "embed") for state in ("running", "waiting"))


@contextlib.contextmanager
def unanswered(server, path, body):
    """Sends a request, and hangs up on leaving."""
    with contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        yield connection


def refusal(server, path, **body):
    reply = server.http.post(path, json=body)
    return reply.status_code, reply.json()["error"]["code"], reply.json()["error"]["message"]


def test_every_name_is_listed_with_its_task(all_four):
    assert [(card["id"], card["task"]) for card in all_four.http.get("/v1/models").json()["data"]] == [
        ("embed", "embed"),
        ("chat", "generate"),
        ("alias", "generate"),
        ("labels", "classify"),
        ("rerank", "classify"),
    ]
    assert all_four.http.get("/v1/models/alias").json()["task"] == "generate"


def test_a_request_goes_to_the_model_it_names_or_to_the_first_that_is_best_at_its_job(all_four):
    assert (
        all_four.post(CHAT, **HELLO)["model"]
        == all_four.post(CHAT, **HELLO, model="alias")["model"]
        == "chat"
    )
    assert all_four.post(EMBEDDINGS, input="a")["model"] == "embed"
    assert all_four.post("/classify", input="a")["model"] == "labels"
    assert all_four.post(RERANK, **PAIRS)["model"] == "rerank"
    assert all_four.post(RERANK, **PAIRS, model="embed")["model"] == "embed"
    wait_until(lambda: re.search(r'path="/v1/rerank".* model="rerank"', all_four.log()))


def test_a_wrong_model_is_refused_with_the_right_ones(all_four):
    assert refusal(all_four, CHAT, **HELLO, model="embed") == (
        400,
        "wrong_task",
        "The model 'embed' cannot generate text. Use 'chat'.",
    )
    assert refusal(all_four, RERANK, **PAIRS, model="labels")[2].endswith("Use 'rerank' or 'embed'.")
    status, code, message = refusal(all_four, EMBEDDINGS, input="a", model="other")
    assert (status, code) == (404, "model_not_found")
    assert message.endswith("'embed' or 'chat' or 'alias' or 'labels' or 'rerank'.")


def test_each_metric_is_declared_once_and_counts_for_its_own_model(all_four, models):
    def counts():
        return {name: metric(all_four, "vllm:prompt_tokens_total", name) for name in models}

    before = counts()
    used = all_four.post("/classify", input="abc")["usage"]["prompt_tokens"]
    assert counts() == before | {"labels": before["labels"] + used}
    wait_until(
        lambda: re.search(
            r'_total{model_name="labels",status="200"} [1-9]', all_four.http.get("/metrics").text
        )
    )

    text = all_four.http.get("/metrics").text
    assert set(collections.Counter(re.findall(r"^# TYPE (\S+)", text, re.M)).values()) == {1}
    assert not re.search(r" -?nan$", text, re.M | re.I)
    assert re.findall(r'^vllm:cache_config_info.*model_name="(\w+)"', text, re.M) == ["chat"]


def test_beside_a_bulk_job_that_fills_its_queue_the_others_finish_with_the_bits_they_have_alone(
    all_four, models, tmp_path
):
    def stream(server):
        with server.http.stream("POST", CHAT, json=HELLO | {"stream": True}) as reply:
            return [
                json.loads(line[6:])["choices"] for line in reply.iter_lines() if line.startswith("data: {")
            ]

    def ranks(server):
        return server.post(RERANK, **PAIRS)["results"]

    with serve(*config_of(tmp_path, models["chat"])) as server:
        stream_alone = stream(server)
        advice = "add one with --extra-model, or choose a model's task with --task."
        assert refusal(server, EMBEDDINGS, input="a")[2].endswith(advice)
    with serve(*config_of(tmp_path, models["rerank"])) as server:
        ranks_alone = ranks(server)
    assert len(stream_alone) > 8

    with unanswered(all_four, EMBEDDINGS, BULK), unanswered(all_four, EMBEDDINGS, BULK):
        wait_until(lambda: embeddings_in_hand(all_four) > len(BULK["input"]))
        assert refusal(all_four, EMBEDDINGS, input="a")[:2] == (429, "queue_full")
        assert stream(all_four) == stream_alone
        assert ranks(all_four) == ranks_alone
        assert embeddings_in_hand(all_four) > len(BULK["input"])
    wait_until(lambda: embeddings_in_hand(all_four) == 0)


def test_a_stalled_extra_model_fails_health(models, tmp_path):
    slow = models["embed"] | {"max_num_batched_tokens": "64K", "max_num_seqs": 256}
    with serve(*config_of(tmp_path, models["chat"], slow, step_timeout=0.1)) as server:
        assert server.http.get("/health").status_code == 200
        with unanswered(server, EMBEDDINGS, BULK):
            wait_until(lambda: server.http.get("/health").status_code == 503)


def test_a_mistake_in_any_model_shows_before_weights_are_loaded(models, tmp_path):
    """The first model has no weights, and would fail for that."""
    first = tiny_model(tmp_path / "first")[0]
    template = tmp_path / "bad.jinja"
    template.write_text("{% if %}")
    for entry, cause in [
        (models["chat"] | {"chat_template": str(template)}, "chat: .*bad.jinja"),
        (models["embed"] | {"load_format": "auto"}, "embed: .*tokenizer"),
        (models["embed"] | {"runner": "generate"}, "is an embedding model"),
        ({"model": "./no/such/model"}, "no/such/model"),
        ({"model": str(first)}, "two models are named"),
    ]:
        assert re.search(cause, failure("serve", first, *SMALL_MACHINE, "--port", 0, *extra_models(entry)))


def test_what_does_not_fit_is_refused_by_the_models_names(models, tmp_path):
    def refused(*entries):
        return failure("serve", *config_of(tmp_path, *entries), "--port", 0)

    assert refused(models["chat"], models["embed"] | {"max_model_len": 999}).startswith(
        "quire: embed: --max-model-len"
    )
    too_much = refused(models["chat"] | {"kv_cache_memory_bytes": "9T"}, models["embed"])
    available = float(re.search(r"^quire: chat: .* only (\S+) GiB", too_much)[1])
    large = models["chat"] | {"kv_cache_memory_bytes": f"{available * 0.7}G"}
    together = refused(large, large | {"served_model_name": "twin"})
    assert re.search(r"together, .*: chat.* GiB.*; twin.* GiB", together)


def test_a_pooling_runner_makes_a_language_model_embed_and_logs_nothing_of_its_chat(tmp_path):
    arguments = tiny_model(tmp_path / "model")
    (arguments[0] / "chat_template.jinja").unlink()
    (arguments[0] / "generation_config.json").write_text('{"temperature": 0.5}')
    with serve(*arguments, "--runner", "pooling") as server:
        assert len(server.post(EMBEDDINGS, input="a")["data"][0]["embedding"]) == 32
        assert not re.search("template|generation", server.log())
    assert "contradict" in failure(
        "serve", *arguments, "--port", 0, "--runner", "pooling", "--task", "generate"
    )


def test_the_terminal_commands_refuse_a_pooling_model_and_bench_measures_it(models):
    assert "is an embedding model" in failure("generate", models["embed"]["model"], "--prompt", "a")
    assert "is a classifier or a reranker" in failure("chat", models["rerank"]["model"])
    bench = ["bench", models["rerank"]["model"], "--load-format", "dummy", "--device", "cpu", "--rounds", 1]
    assert re.search(r"1 x 256 tokens in.*\nprefill .* tokens/s", quire(*bench).stdout)
    assert "at most 256 tokens" in failure(*bench, "--input-len", 257)
    assert json.loads(quire(*bench, "--limits").stdout)["further_operations_per_output"] > 0  # Its head.
