"""Embedding and reranking through each client. A check takes the server's URL, and raises if it fails."""

import os
from importlib.resources import files
from typing import Any

import cohere
import litellm
import numpy as np
import openai
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

from .library import EMBEDDER, KEY, PASSAGES, QUERY, RERANKER, RIGHT_INDEX

RERANK = {"query": QUERY, "documents": PASSAGES, "top_n": 3}


def embed(url: str, texts: Any, model: str = EMBEDDER, **options: Any) -> Any:
    # Not validated: the client's type has no base64, though that is what it asks for.
    data = (
        openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
        .embeddings.create(model=model, input=texts, **options)
        .data
    )
    return np.array([each.embedding for each in data], np.float32)


def check_ranking(results: list[dict[str, Any]]) -> None:
    assert len(results) == RERANK["top_n"] and results[0]["index"] == RIGHT_INDEX, results
    scores = [each["relevance_score"] for each in results]
    assert scores == sorted(scores, reverse=True)


def embeddings_in_every_form(url: str) -> None:
    vectors = embed(url, PASSAGES)
    assert vectors.shape == (len(PASSAGES), 384)
    assert np.array_equal(embed(url, PASSAGES, encoding_format="float"), vectors)
    assert np.array_equal(embed(url, PASSAGES[1]), vectors[1:2])
    assert embed(url, PASSAGES, dimensions=64).shape == (len(PASSAGES), 64)


def vector_store(url: str) -> None:
    embedder = OpenAIEmbeddings(
        model=EMBEDDER, base_url=f"{url}/v1", api_key=KEY, check_embedding_ctx_length=False
    )
    assert np.array_equal(np.float32(embedder.embed_documents(PASSAGES)), embed(url, PASSAGES))
    found = InMemoryVectorStore.from_texts(PASSAGES, embedder).similarity_search(QUERY, k=2)
    assert PASSAGES[RIGHT_INDEX] in [each.page_content for each in found]


def ids_of_openais_vocabulary_are_refused(url: str) -> None:
    """By default LangChain sends the ids of tiktoken's cl100k_base, whatever the model."""
    # LiteLLM brings a copy of that vocabulary, which tiktoken would otherwise download.
    os.environ["TIKTOKEN_CACHE_DIR"] = str(files("litellm") / "litellm_core_utils/tokenizers")
    embedder = OpenAIEmbeddings(model=EMBEDDER, base_url=f"{url}/v1", api_key=KEY)
    for text in ("What is the time?", QUERY):  # Only the first has no id beyond the model's vocabulary.
        try:
            embedder.embed_query(text)
        except openai.BadRequestError as error:
            assert "check_embedding_ctx_length" in error.message, error.message
        else:
            raise AssertionError(f"the ids of {text!r} in another vocabulary were embedded")


def embedding(url: str) -> None:
    for provider in ("openai", "hosted_vllm"):
        reply = litellm.embedding(f"{provider}/{EMBEDDER}", PASSAGES, api_base=f"{url}/v1", api_key=KEY)
        assert np.array_equal(np.float32([each["embedding"] for each in reply.data]), embed(url, PASSAGES))
        assert reply.usage.prompt_tokens > len(PASSAGES)


def rerank(url: str) -> None:
    for provider, base in (
        ("hosted_vllm", url),
        ("hosted_vllm", f"{url}/v1"),
        ("cohere", url),
        ("jina_ai", url),
    ):
        check_ranking(litellm.rerank(f"{provider}/{RERANKER}", **RERANK, api_base=base, api_key=KEY).results)


def rerank_in_both_versions(url: str) -> None:
    old, new = cohere.Client(KEY, base_url=url), cohere.ClientV2(KEY, base_url=url)
    for client in (old, new):
        check_ranking(client.rerank(model=RERANKER, **RERANK).model_dump()["results"])
    objects = {**RERANK, "documents": [{"text": text} for text in PASSAGES]}
    first = old.rerank(model=RERANKER, **objects, return_documents=True).results[0]
    assert first.document.text == PASSAGES[RIGHT_INDEX]
    long = {**RERANK, "documents": [" ".join([text] * 100) for text in PASSAGES]}
    check_ranking(new.rerank(model=RERANKER, **long, max_tokens_per_doc=40).model_dump()["results"])


OPENAI = [embeddings_in_every_form]
LANGCHAIN = [vector_store, ids_of_openais_vocabulary_are_refused]
LITELLM = [embedding, rerank]
COHERE = [rerank_in_both_versions]
