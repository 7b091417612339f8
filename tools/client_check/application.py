"""A small retrieval application, as a user of LlamaIndex would write it."""

from llama_index.core import Document, VectorStoreIndex
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.llms.openai_like import OpenAILike
from llama_index.postprocessor.jinaai_rerank import JinaRerank

from .library import ANSWER, EMBEDDER, KEY, MODEL, PASSAGES, QUERY, RERANKER, RIGHT_INDEX


def index_retrieve_rerank_and_answer(url: str) -> None:
    server = {"api_base": f"{url}/v1", "api_key": KEY, "max_retries": 0}
    embedder = OpenAILikeEmbedding(model_name=EMBEDDER, **server)
    reranker = JinaRerank(model=RERANKER, base_url=f"{url}/v1", api_key=KEY, top_n=2)
    llm = OpenAILike(
        model=MODEL, is_chat_model=True, context_window=2048, max_tokens=64, temperature=0, **server
    )
    index = VectorStoreIndex.from_documents([Document(text=text) for text in PASSAGES], embed_model=embedder)
    engine = index.as_query_engine(llm=llm, similarity_top_k=3, node_postprocessors=[reranker])
    response = engine.query(QUERY)
    print(f"  {QUERY} {response}")

    retrieved = [node.text for node in index.as_retriever(similarity_top_k=3).retrieve(QUERY)]
    assert PASSAGES[RIGHT_INDEX] in retrieved, retrieved
    first, second = response.source_nodes
    assert first.text == PASSAGES[RIGHT_INDEX], first.text
    # The reranker gives logits, which no cosine reaches.
    assert first.score > max(1, second.score)
    assert ANSWER in str(response)
