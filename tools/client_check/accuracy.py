"""Compares Quire's embeddings and scores with those of sentence-transformers itself, both in float32."""

from typing import Any

import numpy as np
from sentence_transformers import CrossEncoder, SentenceTransformer

from .library import EMBEDDER, OTHER_EMBEDDER, PASSAGES, QUERY, RERANKER
from .retrieval import embed
from .sdks import openai_client

TOLERANCE = 1e-4
TEXTS = [
    *PASSAGES,
    f"query: {QUERY}",
    "a",
    "  Café, naïve, İstanbul and STRASSE;\ttabs\r\nand lines.  ",
    "灯台は1874年に建てられた。Маяк построен в 1874 году. 🌊",
    "x = [n**2 for n in range(10)]  # don't [MASK] this",
    " ".join(PASSAGES),
    " ".join(PASSAGES * 8),  # Longer than any of the models reads.
]
TRUNCATE = {"truncate_prompt_tokens": -1}  # sentence-transformers always does.


def compare(model: str, ours: Any, theirs: Any) -> None:
    assert ours.shape == theirs.shape
    difference = np.abs(ours - theirs).max()
    print(f"  {model}: largest difference among {ours.size} values: {difference:.1e}")
    assert difference < TOLERANCE


def same_embeddings(url: str) -> None:
    for model in (EMBEDDER, OTHER_EMBEDDER):
        theirs = SentenceTransformer(model, device="cpu").float().encode(TEXTS)
        compare(model, embed(url, TEXTS, model, extra_body=TRUNCATE), theirs)


def same_scores(url: str) -> None:
    theirs = CrossEncoder(RERANKER, device="cpu").float().predict([(QUERY, text) for text in TEXTS])
    body = {"model": RERANKER, "query": QUERY, "documents": TEXTS, **TRUNCATE}
    results = openai_client(url).post("/rerank", body=body, cast_to=object)["results"]
    scores = {each["index"]: each["relevance_score"] for each in results}
    compare(RERANKER, np.array([scores[index] for index in range(len(TEXTS))]), theirs)
