"""Logprobs of the real program against transformers'. Run with -s to see the errors."""

import functools

import pytest
import torch
import transformers
from checkpoints import (
    edit_config,
    editing_tensors,
    save_llama_with_large_biases,
    save_random_llama,
)
from huggingface_hub.constants import HF_HUB_CACHE
from logprobs import (
    RANDOM_TOKENS,
    error_over_bfloat16s,
    largest_float32_error,
    quire_logprobs,
    transformers_logprobs,
)
from serving import DEFAULT_MODEL, ROOT, serve

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}


@functools.cache
def license_tokens():
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    return tuple(tokenizer.encode(" ".join((ROOT / "LICENSE").read_text().split()))[:600])


def test_trained_model_in_float32():
    assert largest_float32_error(DEFAULT_MODEL, license_tokens()) < 2e-3


def test_trained_model_at_its_default_precision():
    assert error_over_bfloat16s(DEFAULT_MODEL, license_tokens()[:300], "cpu") <= 1


@pytest.mark.parametrize(
    "variant",
    [
        {"dtype": torch.float32, "num_key_value_heads": 4},
        {"dtype": torch.float16, "max_shard_size": "200KB", "head_dim": 80},
        {"tie_word_embeddings": True, "num_key_value_heads": 1, "rope_parameters": LLAMA3_ROPE},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}},
    ],
    ids=["float32-mha", "float16-sharded-head80", "tied-mqa-llama3", "linear-rope"],
)
def test_random_checkpoints_in_float32(tmp_path, variant):
    assert largest_float32_error(save_random_llama(tmp_path, **variant), RANDOM_TOKENS) < 2e-4


def test_a_stored_head_wins_over_a_config_that_says_tied(tmp_path):
    edit_config(save_random_llama(tmp_path), tie_word_embeddings=True)
    assert largest_float32_error(tmp_path, RANDOM_TOKENS) < 2e-4


def test_a_tied_checkpoint_may_store_the_head_alone(tmp_path):
    with editing_tensors(save_random_llama(tmp_path, tie_word_embeddings=True)) as tensors:
        tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    assert largest_float32_error(tmp_path, RANDOM_TOKENS) < 2e-4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("head_dim", [64, 128])
def test_random_checkpoints_at_their_default_precision(tmp_path, device, dtype, head_dim):
    folder = save_random_llama(tmp_path, dtype, head_dim=head_dim)
    assert error_over_bfloat16s(folder, RANDOM_TOKENS, device) <= {"cpu": 1, "cuda": 1.25}[device]


def test_large_attention_biases_in_float32(tmp_path):
    assert largest_float32_error(save_llama_with_large_biases(tmp_path), RANDOM_TOKENS) < 2e-3


def test_large_key_biases_cost_an_int8_cache_no_more_than_a_bfloat16_one(tmp_path, device):
    folder, tokens = save_llama_with_large_biases(tmp_path), RANDOM_TOKENS
    exact = transformers_logprobs(folder, tokens, torch.float32)
    bfloat16, int8 = (
        (quire_logprobs(folder, tokens, "--device", device, "--kv-cache-dtype", cache) - exact).abs().mean()
        for cache in ("auto", "int8")
    )
    print(f"mean error {int8:.2e} with an int8 cache, {bfloat16:.2e} with a bfloat16 one")
    assert int8 < min(bfloat16, 0.1)


def test_trained_model_gives_transformers_greedy_tokens(device, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    network = transformers.AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)
    prompt = tokenizer.encode("The capital of Italy is Rome. The capital of France is")
    wanted = network.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False)[0, len(prompt) :]
    env = {
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "XDG_CACHE_HOME": str(tmp_path),
    }  # For a start that tunes, as by default.
    with serve("--device", device, "--kv-cache-memory-bytes", "64M", env=env, tuning=[]) as server:
        reply = server.post("/v1/completions", prompt=prompt, max_tokens=6, temperature=0)
    assert reply["choices"][0]["text"] == tokenizer.decode(wanted)
