"""Checkpoints as their makers publish them, which is often not how transformers saves them."""

import pytest
import torch
from checkpoints import editing_config, editing_tensors, save_random_wrapper
from families import GEMMA3, GEMMA4_MOE, HYBRID, MINISTRAL3, SHARED_EXPERT, save_variant
from logprobs import RANDOM_TOKENS, largest_float32_error, quire_logprobs
from program import quire

TOKENS = RANDOM_TOKENS[:100]
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_heads": 2, "out_hidden_size": 128}
WRAPPERS = {
    "qwen3_5_moe": (HYBRID | SHARED_EXPERT, QWEN_TOWER, "visual"),
    "gemma3": (GEMMA3, TOWER, "multi_modal_projector, vision_tower"),
    "gemma4": (GEMMA4_MOE, TOWER | {"num_key_value_heads": 2}, "embed_vision, vision_tower"),
    "mistral3": (MINISTRAL3 | {"model_type": "ministral3"}, TOWER, "multi_modal_projector, vision_tower"),
}


def log_of_a_start(model):
    return quire("generate", model, "--device", "cpu", "--prompt", "a", "--max-tokens", 1).stderr


@pytest.mark.parametrize("model_type", WRAPPERS)
def test_a_wrappers_text_model_runs_and_its_towers_are_said_to_be_skipped(tmp_path, model_type):
    text, vision, skipped = WRAPPERS[model_type]
    assert largest_float32_error(save_random_wrapper(tmp_path, model_type, text, vision), TOKENS) < 2e-4
    assert f"Skipping the checkpoint's {skipped}:" in log_of_a_start(tmp_path)


def respell_qwen3_moe(config, tensors):
    config["num_experts"] = config.pop("num_local_experts")


def respell_qwen3_5(config, tensors):
    tensors["mtp.fc.weight"] = torch.zeros(128, 256)
    for name in [name for name in tensors if name.endswith("A_log")]:
        tensors[name] = tensors[name].float()


def respell_gemma3(config, tensors):
    del config["layer_types"], config["rope_parameters"]
    config.update(sliding_window_pattern=2, rope_local_base_freq=1e4, rope_scaling=GEMMA3["rope_scaling"])


def respell_gemma4(config, tensors):
    del config["per_layer_config"]
    config.update(global_head_dim=512, num_global_key_value_heads=None)
    tensors["model.layers.3.self_attn.k_proj.weight"] = torch.zeros(512, 128)


@pytest.mark.parametrize(
    ("variant", "respell"),
    [
        ("qwen3-moe", respell_qwen3_moe),
        ("qwen3.5", respell_qwen3_5),
        ("gemma3", respell_gemma3),
        ("gemma4-e", respell_gemma4),
    ],
)
def test_the_published_spelling_gives_the_same_bits(tmp_path, variant, respell):
    saved = quire_logprobs(save_variant(tmp_path, variant), TOKENS, "--device", "cpu")
    with editing_config(tmp_path) as config, editing_tensors(tmp_path) as tensors:
        respell(config, tensors)
    assert torch.equal(quire_logprobs(tmp_path, TOKENS, "--device", "cpu"), saved)


def test_a_pytorch_file_may_hold_a_stack_in_any_order(tmp_path):
    saved = quire_logprobs(save_variant(tmp_path, "gpt-oss"), TOKENS, "--device", "cpu")
    with editing_tensors(tmp_path) as tensors:
        strided = {
            name: one.permute(2, 0, 1).contiguous().permute(1, 2, 0)
            for name, one in tensors.items()
            if one.ndim == 3
        }
        torch.save(tensors | strided, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert torch.equal(quire_logprobs(tmp_path, TOKENS, "--device", "cpu"), saved)
