"""Each family against transformers, past its window and its original context. -s shows the errors."""

import pytest
import torch
from baichuan import baichuan_logprobs, save_random_baichuan
from checkpoints import edit_config, editing_config, editing_tensors, save_random_model
from families import PHI_LONGROPE, VARIANTS, save_variant
from logprobs import (
    RANDOM_TOKENS,
    error_over_bfloat16s,
    largest_float32_error,
    quire_logprobs,
    transformers_logprobs,
)
from program import SMALL_MACHINE
from serving import serve


@pytest.mark.parametrize("name", VARIANTS)
def test_in_float32(tmp_path, name):
    assert largest_float32_error(save_variant(tmp_path, name), RANDOM_TOKENS) < 2e-4


@pytest.mark.parametrize(
    "name", ["mistral", "qwen2-window", "qwen3", "glm", "ministral3", "qwen3.5", "gemma4-e"]
)
def test_at_the_default_precision(tmp_path, device, name):
    ratio = error_over_bfloat16s(save_variant(tmp_path, name), RANDOM_TOKENS, device)
    assert ratio <= {"cpu": 1, "cuda": 1.25}[device]


# A router's near ties fall either way in 16 bits, and a few such tokens would decide a mean.
@pytest.mark.parametrize("name", ["qwen3.5-moe", "gemma4-moe", "gpt-oss"])
def test_experts_at_the_default_precision(tmp_path, device, name):
    ratio = error_over_bfloat16s(save_variant(tmp_path, name), RANDOM_TOKENS, device, torch.median)
    assert ratio <= {"cpu": 1, "cuda": 1.25}[device]


def test_longrope_has_its_long_factors_only_in_a_long_context(tmp_path):
    save_random_model(tmp_path, "phi3", original_max_position_embeddings=128, **PHI_LONGROPE)
    assert largest_float32_error(tmp_path, RANDOM_TOKENS[:120]) < 2e-4
    assert largest_float32_error(tmp_path, RANDOM_TOKENS, "--max-model-len", 1024) < 2e-4


# Configs from before transformers wrote layer_types.
@pytest.mark.parametrize("use_sliding_window", [True, False])
def test_qwens_window_applies_only_when_it_is_switched_on(tmp_path, use_sliding_window):
    with editing_config(save_variant(tmp_path, "qwen2-window")) as config:
        del config["layer_types"]
        config["use_sliding_window"] = use_sliding_window
    assert largest_float32_error(tmp_path, RANDOM_TOKENS) < 2e-4


def test_a_mistral_config_may_have_layer_types(tmp_path):
    edit_config(
        save_variant(tmp_path, "ministral"), model_type="mistral", architectures=["MistralForCausalLM"]
    )
    assert largest_float32_error(tmp_path, RANDOM_TOKENS) < 2e-4


@pytest.mark.parametrize("alibi", [False, True], ids=["rope", "alibi"])
@pytest.mark.parametrize("version", [1, 2])
def test_baichuan_in_float32(tmp_path, version, alibi):
    tokens = RANDOM_TOKENS[: {1: 300, 2: 60}[version]]  # The second version's logits are many.
    wanted = baichuan_logprobs(save_random_baichuan(tmp_path, version, alibi), version, alibi, tokens)
    error = (quire_logprobs(tmp_path, tokens, "--device", "cpu", "--dtype", "float32") - wanted).abs().max()
    print(f"largest error {error:.2e}")
    assert error < 2e-4


def test_baichuan_with_alibi_at_its_default_precision(tmp_path, device):
    wanted = baichuan_logprobs(save_random_baichuan(tmp_path, 1, True), 1, True, RANDOM_TOKENS)
    error = (quire_logprobs(tmp_path, RANDOM_TOKENS, "--device", device) - wanted).abs().mean()
    print(f"mean error {error:.2e}")
    assert error < 0.05


def test_large_gains_of_the_key_norm_cost_an_int8_cache_nothing(tmp_path, device):
    """Scaling a key's pair up and the query's down leaves the model as it was."""

    def int8_error():
        got = quire_logprobs(tmp_path, RANDOM_TOKENS, "--device", device, "--kv-cache-dtype", "int8")
        return (got - wanted).abs().mean()

    wanted = transformers_logprobs(save_variant(tmp_path, "qwen3"), RANDOM_TOKENS, torch.float32)
    before = int8_error()
    with editing_tensors(tmp_path) as tensors:
        for name, tensor in tensors.items():
            if name.endswith(("k_norm.weight", "q_norm.weight")):
                tensor[[17, 37]] *= 64 if "k_norm" in name else 1 / 64
    assert int8_error() < 1.2 * before < 0.1


def test_the_padding_of_a_vocabulary_is_never_drawn(tmp_path, device):
    with serve(
        save_variant(tmp_path, "qwen3"), "--device", device, "--kv-cache-memory-bytes", "1M"
    ) as server:
        bias = {"300": 100, str(ord("a") - ord("!")): 50}
        reply = server.post("/v1/completions", prompt=[1, 2], max_tokens=3, logit_bias=bias, logprobs=20)
    assert reply["choices"][0]["text"] == "aaa"


def test_an_end_token_that_the_tokenizer_lacks_is_drawn(tmp_path):
    with serve(save_random_model(tmp_path, "llama", eos_token_id=300), *SMALL_MACHINE) as server:
        reply = server.post("/v1/completions", prompt=[1, 2], logit_bias={"300": 50, "301": 100})
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == ("stop", 1)
