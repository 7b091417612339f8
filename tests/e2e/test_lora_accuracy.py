"""Adapters that PEFT has made, against PEFT's logprobs. -s shows the errors."""

import pytest
import torch
import transformers
from checkpoints import save_random_llama
from families import HYBRID, NO_PADDING, save_variant
from gguf_models import random_gguf
from logprobs import RANDOM_TOKENS, logprobs_of
from peft_adapters import save_random_adapter
from program import SMALL_MACHINE, failure
from serving import serve

TOKENS = RANDOM_TOKENS[:60]


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def check_adapters(model, network, folder, **configs):
    """Serves an adapter for each of PEFT's configs. `network` has the weights of `model`."""
    base = logprobs_of(network, TOKENS)
    wanted = {}
    for seed, (name, config) in enumerate(configs.items()):
        adapted = save_random_adapter(folder / name, network, seed, **config)
        wanted[name] = logprobs_of(adapted, TOKENS)
        network = adapted.unload()
        del network.peft_config
    modules = [f"{name}={folder / name}" for name in configs]
    options = [*SMALL_MACHINE, "--dtype", "float32", "--enable-lora", "--max-lora-rank", 32]
    with serve(model, *options, "--lora-modules", *modules) as server:
        for name, logprobs in wanted.items():
            reply = server.post(
                "/v1/completions", model=name, prompt=TOKENS, max_tokens=0, echo=True, logprobs=0
            )
            error = (
                (torch.tensor(reply["choices"][0]["logprobs"]["token_logprobs"][1:]) - logprobs).abs().max()
            )
            effect = (logprobs - base).abs().max()
            print(f"{name}: largest error {error:.2e}, largest effect {effect:.2e}")
            assert error < 2e-3 < effect / 20


def test_ranks_scales_and_files_of_each_kind(tmp_path):
    check_adapters(
        model := save_random_llama(tmp_path / "model", attention_bias=True),
        load(model),
        tmp_path,
        usual={"target_modules": ["q_proj", "v_proj"]},
        stabilized={"target_modules": "all-linear", "use_rslora": True, "r": 19, "lora_alpha": 3},
        patterned={
            "rank_pattern": {"k_proj": 1, r"layers\.1\..*_proj": 32},
            "alpha_pattern": {"^model.layers.0.mlp.up_proj": 2.5},
        },
        pickled={"target_modules": ["down_proj"], "layers_to_transform": [1], "safe_serialization": False},
    )


@pytest.mark.parametrize("name", ["glm", "qwen3.5", "gemma4-e", "gemma4-moe"])
def test_a_family(tmp_path, name):
    check_adapters(model := save_variant(tmp_path / "model", name), load(model), tmp_path, dense={})


# These files have other row orders, or other tensors, than the modules that an adapter names.
GGUF_FAMILIES = {
    "llama": {},
    "phi3": NO_PADDING,
    "qwen3_next": HYBRID
    | {
        "partial_rotary_factor": 0.25,
        "num_experts": 2,
        "num_experts_per_tok": 1,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
    },
}


@pytest.mark.parametrize("model_type", GGUF_FAMILIES)
def test_over_a_quantized_gguf_file(tmp_path, model_type):
    model = tmp_path / "model.gguf"
    network = random_gguf(model, model_type, ["Q4_0", "Q8_0", "Q8_0"], **GGUF_FAMILIES[model_type])
    check_adapters(model, network, tmp_path, dense={})


def test_what_cannot_be_honoured_is_refused_by_name(tmp_path):
    model = save_random_llama(tmp_path / "model")
    for cause, config in {
        "use_dora is true": {"use_dora": True},
        "modules_to_save is": {"modules_to_save": ["lm_head"]},
        'init_lora_weights is "pissa"': {"init_lora_weights": "pissa"},
        'no place for tensor "base_model.model.lm_head.': {"target_modules": ["q_proj", "lm_head"]},
        "its rank is 17, but --max-lora-rank is 16": {"r": 17},
    }.items():
        save_random_adapter(tmp_path / "adapter", load(model), **config)
        options = ["--enable-lora", "--max-lora-rank", 16, "--lora-modules", f"one={tmp_path / 'adapter'}"]
        assert cause in failure("serve", model, *SMALL_MACHINE, "--port", 0, *options)
