"""The models that the server has, and passages for them to search."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
OTHER_EMBEDDER = "intfloat/e5-small-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MODELS = [MODEL, EMBEDDER, OTHER_EMBEDDER, RERANKER]
KEY = "client-check"

# No model can know the answer, and several passages are on its subject.
QUERY = "Who built the lighthouse at Skerry Point?"
PASSAGES = [
    "The ferry to the island leaves at seven on weekdays, and takes forty minutes.",
    "The lighthouse at Skerry Point is open to visitors from May to September.",
    "Sourdough rises slowly, because its yeast is wild. Leave it overnight in a cool place.",
    "Grey seals breed on the rocks below Skerry Point in autumn.",
    "Margaret Olsen, an engineer from Bergen, built the Skerry Point lighthouse in 1874 after two wrecks.",
    "The harbour wall was built of granite by the fishermen themselves.",
    "A bicycle chain lasts longer if it is wiped and oiled after every wet ride.",
]
RIGHT_INDEX, ANSWER = 4, "Olsen"
