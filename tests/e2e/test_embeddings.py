"""Embeddings, reranking, scores and classes, through the server and quire batch."""

import concurrent.futures
import json
import random
import socket

import numpy as np
import pytest
from program import failure, quire
from serving import serve, wait_until

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CPU = ["--device", "cpu", "--threads", 1]
BOTH = [EMBEDDER, *CPU, "--extra-model", RERANKER]
QUERY = "Which way does the Nile flow?"
TEXTS = ["Snow lies on the Alps.", "The Nile flows north.", "Crème brûlée, 世界!"]
LONG = "river " * 600


@pytest.fixture(scope="module")
def server():
    with serve(*BOTH) as running:
        yield running


def vectors(reply):
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return np.array([item["embedding"] for item in reply["data"]], np.float32)


def embed(server, texts, **fields):
    return vectors(server.post("/v1/embeddings", input=texts, **fields))


def scores(server, **fields):
    return [item["score"] for item in server.post("/score", **fields)["data"]]


def test_texts_ids_floats_and_base64_give_the_same_bits(server):
    plain = embed(server, TEXTS)
    assert plain.shape == (3, 384) and np.allclose(np.linalg.norm(plain, axis=1), 1)
    ids = [server.post("/tokenize", prompt=text)["tokens"] for text in TEXTS]
    assert server.post("/detokenize", tokens=ids[1][1:4])["prompt"] == "the nile flows"
    for given, expected in [(TEXTS, plain), (ids, plain), (TEXTS[1], plain[1:2]), (ids[1], plain[1:2])]:
        reply = server.client.embeddings.create(model=EMBEDDER, input=given, user="me")  # In base64.
        assert np.array_equal(vectors(reply.model_dump()), expected)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == len(ids[1])
    assert reply.model == EMBEDDER and reply.system_fingerprint


def test_ids_without_the_models_special_tokens_are_refused_unless_the_request_says_so(server):
    cls, *words, sep = server.post("/tokenize", prompt=TEXTS[1])["tokens"]
    from_langchain = [4438, 656, 358, 7738, 856, 3636, 30]  # "How do I reset my password?" in cl100k_base.
    for ids in (from_langchain, [cls, *words], [*words, sep], [cls]):
        reply = server.http.post("/v1/embeddings", json={"input": [[cls, sep], ids]})
        assert reply.status_code == 400 and "'input[1]' lacks the special tokens" in reply.text
        assert "check_embedding_ctx_length=False" in reply.text
    bare = embed(server, TEXTS[1], add_special_tokens=False)
    assert np.array_equal(embed(server, words, add_special_tokens=False), bare)


def test_ids_keep_the_models_special_tokens_when_cut(server):
    ids = server.post("/tokenize", prompt=QUERY)["tokens"]
    for side in ("left", "right"):
        cut = {"truncate_prompt_tokens": 5, "truncation_side": side}
        assert np.array_equal(embed(server, ids, **cut), embed(server, QUERY, **cut))


def test_dimensions_are_cut_before_scaling(server):
    raw = embed(server, TEXTS, use_activation=False)[:, :50]
    assert np.array_equal(embed(server, TEXTS, dimensions=50, normalize=False), raw)
    assert np.allclose(embed(server, TEXTS, dimensions=50), raw / np.linalg.norm(raw, axis=1)[:, None])


def test_results_have_the_same_bits_alone_and_among_other_clients(server):
    words = " ".join(TEXTS).split()
    texts = [" ".join(random.Random(size).choices(words, k=size)) for size in (1, 2, 5, 9, 17, 40)]
    alone = {t: (embed(server, t)[0].tobytes(), *scores(server, text_1=QUERY, text_2=t)) for t in texts}

    def client(seed):
        mine = random.Random(seed).choices(texts, k=seed + 1)
        both = zip(embed(server, mine), scores(server, text_1=QUERY, text_2=mine), strict=True)
        assert [(vector.tobytes(), score) for vector, score in both] == [alone[text] for text in mine]

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(client, range(6)))


def test_rerank_score_and_classify_agree(server):
    logits = scores(server, queries=QUERY, documents=TEXTS)
    assert logits[1] > 1 and max(logits[0], logits[2]) < 0
    assert scores(server, text_1=[QUERY] * 3, text_2=TEXTS) == logits
    probabilities = scores(server, queries=QUERY, documents=TEXTS, use_activation=True)
    assert np.allclose(probabilities, 1 / (1 + np.exp(-np.array(logits))))

    best = [{"index": int(i), "relevance_score": logits[i]} for i in np.argsort(logits)[::-1]]
    assert server.post("/v2/rerank", query=QUERY, documents=TEXTS)["results"] == best
    reply = server.post("/v1/rerank", query=QUERY, documents=[{"text": text} for text in TEXTS], top_n=1)
    assert reply["model"] == RERANKER and reply["results"] == [{**best[0], "document": {"text": TEXTS[1]}}]

    (item,) = server.post("/classify", input=QUERY)["data"]
    (raw,) = server.post("/classify", input=QUERY, use_activation=False)["data"][0]["probs"]
    assert item["num_classes"] == 1 and item["probs"] == pytest.approx([1 / (1 + np.exp(-raw))], rel=1e-5)


def test_an_embedder_scores_by_cosine(server):
    query, *documents = both = embed(server, [QUERY, *TEXTS])
    one_query = scores(server, model=EMBEDDER, text_1=QUERY, text_2=TEXTS)
    assert np.allclose(one_query, np.dot(documents, query), atol=1e-6)
    paired = scores(server, model=EMBEDDER, text_1=[QUERY, TEXTS[0]], text_2=TEXTS[1:])
    assert np.allclose(paired, (both[:2] * both[2:]).sum(axis=1), atol=1e-6)


def test_a_long_input_is_refused_unless_it_may_be_cut(server):
    for path, body, field in [
        ("/v1/embeddings", {"input": ["a", LONG]}, "input[1]"),
        ("/rerank", {"query": QUERY, "documents": ["a", LONG]}, "documents[1]"),
    ]:
        error = server.http.post(path, json=body).json()["error"]
        assert (error["param"], error["code"]) == (field, "context_length_exceeded")
    assert np.array_equal(embed(server, LONG, truncate=True), embed(server, "river " * 254))
    cut = embed(server, LONG + "delta", truncate_prompt_tokens=4, truncation_side="left")
    assert np.array_equal(cut, embed(server, "river delta"))
    short = scores(server, text_1=QUERY, text_2="river river")
    assert scores(server, text_1=QUERY, text_2=LONG, max_tokens_per_doc=2) == short


def test_a_client_that_hangs_up_cancels_its_inputs(server):
    body = json.dumps({"input": ["river " * 250] * 2000})
    host, port = server.url.removeprefix("http://").split(":")
    head = f"POST /v1/embeddings HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n"
    tokens, ended = server.metric("vllm:prompt_tokens_total"), server.metric("vllm:request_success_total")
    with socket.create_connection((host, port)) as client:
        client.sendall((head + body).encode())
        wait_until(lambda: server.metric("vllm:num_requests_waiting") > 0)
    wait_until(lambda: server.metric("vllm:num_requests_waiting") == 0)
    assert server.metric("vllm:prompt_tokens_total") - tokens < 2000 * 250
    wait_until(lambda: server.metric("vllm:request_success_total") == ended + 2000)
    wait_until(lambda: "status=499" in server.log() and "prompt_tokens=504000" in server.log())


def test_a_language_model_reranks_by_an_instruction_and_caches_its_prompt():
    def rerank(**fields):
        reply = ranker.post("/v2/rerank", **{"query": "a river", "documents": ["the Nile"], **fields})
        return reply["results"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    with serve(*CPU, "--task", "classify", "--max-model-len", 128) as ranker:
        first, cached = rerank()
        assert cached == 0
        again, cached = rerank(documents=["the Nile flows north"], max_tokens_per_doc=2)
        assert again == first and cached > 0
        assert rerank(cache_salt="mine") == (first, 0)
        assert rerank(instruction="Find rivers")[0] != first


def bodies_by_id(output):
    return {line["custom_id"]: line["response"]["body"] for line in map(json.loads, output.splitlines())}


def test_batch_rows_get_the_servers_answers(server):
    rerank = {"query": QUERY, "documents": TEXTS}
    rows = [
        {"custom_id": "a", "method": "POST", "url": "/v1/embeddings", "body": {"input": TEXTS}},
        {"url": "/v1/rerank", "body": {"model": EMBEDDER, **rerank}},
        rerank,
        {"prompt": TEXTS[0]},
        {"model": RERANKER, "prompt": QUERY},
        {"input": LONG},
    ]
    stdin = "".join(json.dumps(row) + "\n" for row in rows)
    bodies = bodies_by_id(quire("batch", *BOTH, "-i", "-", "-o", "-", stdin=stdin).stdout)
    assert np.array_equal(vectors(bodies["a"]), embed(server, TEXTS))
    assert bodies["2"]["results"] == server.post("/rerank", model=EMBEDDER, **rerank)["results"]
    assert bodies["3"]["results"] == server.post("/rerank", **rerank)["results"]
    assert np.array_equal(vectors(bodies["4"]), embed(server, TEXTS[0]))
    assert bodies["5"]["data"] == server.post("/classify", input=QUERY)["data"]
    assert "--truncate" in bodies["6"]["error"]["message"]


def test_a_table_is_embedded_and_resumes_with_the_same_options(server, tmp_path):
    table, output = tmp_path / "in.csv", tmp_path / "out.jsonl"
    texts = [*TEXTS, LONG]
    table.write_text("id,text\n" + "".join(f't{i},"{text}"\n' for i, text in enumerate(texts)))
    job = ["batch", EMBEDDER, *CPU, "-i", table, "-o", output, "--prompt-column", "text", "--resume"]
    options = ["--truncate", "--dimensions", 8, "--prompt-text", "passage: "]
    quire(*job, *options)
    output.write_text(output.read_text()[:-700])
    assert "dimensions was 8 and is unset" in failure(*job)
    assert "Resuming after" in quire(*job, *options).stderr
    bodies = bodies_by_id(output.read_text())
    found = np.concatenate([vectors(bodies[f"t{i}"]) for i in range(4)])
    assert np.array_equal(found, embed(server, [f"passage: {t}" for t in texts], truncate=True, dimensions=8))


@pytest.mark.parametrize(
    ("model", "flag", "message"),
    [
        (EMBEDDER, ["--dimensions", 385], "an embedding has only 384"),
        (EMBEDDER, ["--prompt-name", "qeury"], 'must be one of "document", "query"'),
        (RERANKER, ["--dimensions", 8], "is for an embedding model"),
    ],
)
def test_a_job_does_not_start_with_a_flag_that_no_model_can_honour(tmp_path, model, flag, message):
    (tmp_path / "in.txt").write_text("a\n")
    assert message in failure("batch", model, *CPU, "-i", tmp_path / "in.txt", "-o", tmp_path / "out", *flag)
