import json

import pytest
from browser import chromium
from serving import serve


@pytest.fixture(scope="session")
def server():
    """The default model on the CPU, shared by the tests that need no other options."""
    with serve("--device", "cpu", "--threads", 1, "--max-model-len", 2048) as running:
        yield running


@pytest.fixture(scope="session")
def driver():
    with chromium() as running:
        yield running


@pytest.fixture
def long_model(tmp_path):
    """Arguments for random weights with a long context, which come with no tokenizer."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 512,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 65536,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    return [tmp_path, "--load-format", "dummy", "--device", "cpu", "--threads", "1"]
