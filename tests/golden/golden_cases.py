"""The models, flags and requests whose logprobs are recorded. A case that has a record must not be edited."""

import dataclasses
from collections.abc import Callable

from golden_models import SHAPE, random_words, save_config, save_meta, save_pytorch, save_safetensors


@dataclasses.dataclass(frozen=True)
class Case:
    family: str
    traits: dict = dataclasses.field(default_factory=dict)  # Of config.json. None leaves a key out.
    flags: str = ""
    tokens: int = 70  # Past a KV page, a GEMM tile of 64 rows, and the short windows.
    save: Callable = save_safetensors

    @property
    def config(self):
        config = {"model_type": self.family, "dtype": "bfloat16", **SHAPE, **self.traits}
        return {key: value for key, value in config.items() if value is not None}

    def requests(self):
        """A scored prompt with its greedy continuation, and seeded samples, which run in one batch."""
        prompt = [int(word) % self.config["vocab_size"] for word in random_words("prompt", self.tokens)]
        both = {"logprobs": 0, "ignore_eos": True}
        return {
            "greedy": {**both, "prompt": prompt, "echo": True, "max_tokens": 4, "temperature": 0},
            "sampled": {**both, **SAMPLING, "prompt": prompt[:9], "max_tokens": 6, "n": 2},
        }


# The biases make tokens repeat, so that the penalties have something to act on.
SAMPLING = {
    "seed": 7,
    "temperature": 0.8,
    "top_k": 40,
    "top_p": 0.9,
    "min_p": 0.01,
    "repetition_penalty": 1.2,
    "frequency_penalty": 0.4,
    "presence_penalty": 0.3,
    "logit_bias": {"17": 5, "130": 4.5, "250": 5},
}

# Attention has key tiles and split-KV edges at multiples of 256, and on CUDA the splits double from 1,024 on.
PAST_A_SPLIT = 270
PAST_A_LONG_SPLIT = 1300

INT8_CACHE = "--kv-cache-dtype int8"
ONE_KV_HEAD = {"num_attention_heads": 2, "num_key_value_heads": 1}
TIED = {"tie_word_embeddings": True}
BIASES = {"attention_bias": True}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
QWEN2 = {"rope_theta": 1e6, "use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}
ALIBI = {"max_position_embeddings": None, "num_attention_heads": 6, "num_key_value_heads": 6}
MIXED = {"layer_types": ["sliding_attention", "full_attention"]}
BAICHUAN2 = {"vocab_size": 125696, "hidden_size": 16, "num_key_value_heads": 4}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
    "shared_expert_intermediate_size": 64,
}
GEMMA4 = {
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "full_attention", "full_attention"],
    "sliding_window": 20,
    "num_kv_shared_layers": 1,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "enable_moe_block": True,
    "top_k_experts": 2,
    "hidden_size_per_layer_input": 16,
    "vocab_size_per_layer_input": SHAPE["vocab_size"],
    "final_logit_softcapping": 3.0,
}


def on_dummy_weights(family, traits, flags=""):
    return Case(family, traits, f"--load-format dummy {flags}", save=save_config)


CASES = {
    "llama": Case("llama", {"head_dim": 64}, tokens=PAST_A_SPLIT),
    "llama-long": Case("llama", ONE_KV_HEAD | TIED, tokens=PAST_A_LONG_SPLIT),
    "llama-float16": Case("llama", {"dtype": "float16", "rope_scaling": LLAMA3, "head_dim": 128}),
    "llama-float32": Case("llama", {"dtype": "float32"} | BIASES, tokens=PAST_A_SPLIT),
    "llama-float32-as-float16": Case("llama", {"dtype": "float32"}, "--dtype float16"),
    "llama-bfloat16-as-float32": Case("llama", flags="--dtype float32"),
    "llama-biases-linear-rope": Case("llama", BIASES | {"rope_scaling": {"type": "linear", "factor": 2.5}}),
    "llama-int8": Case("llama", flags="--quantization int8"),
    "llama-int4-tied": Case("llama", TIED | {"dtype": "float16"}, "--quantization int4"),
    "llama-int8-cache": Case("llama", ONE_KV_HEAD | {"head_dim": 128}, INT8_CACHE, PAST_A_SPLIT),
    "llama-fp8-fp8-cache": Case("llama", flags="--quantization fp8 --kv-cache-dtype fp8"),
    "llama-int8-as-float32": Case("llama", flags="--quantization int8 --dtype float32"),
    "llama-pytorch": Case("llama", {"intermediate_size": 88, "hidden_size": 72}, save=save_pytorch),
    "llama-meta": Case("llama", {"head_dim": 16, "intermediate_size": 192}, save=save_meta),
    "mistral-window": Case("mistral", {"sliding_window": 45}, tokens=PAST_A_SPLIT),
    "ministral-mixed-windows": Case("ministral", ONE_KV_HEAD | MIXED | {"sliding_window": 270}, tokens=600),
    "qwen2-mixed-windows": Case("qwen2", QWEN2 | TIED),
    "qwen2-yarn-int8-cache": Case("qwen2", {"rope_theta": 1e6, "rope_scaling": YARN}, INT8_CACHE),
    "qwen3": Case("qwen3", {"head_dim": 40}),
    "qwen3-biases-yarn": Case("qwen3", BIASES | {"rope_scaling": YARN | {"truncate": False}}),
    "qwen3-int4-int8-cache": Case("qwen3", BIASES, f"--quantization int4 {INT8_CACHE}"),
    "glm": Case("glm"),
    "glm-yarn-int8-int8-cache": Case(
        "glm",
        {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 1.0}},
        f"--quantization int8 {INT8_CACHE}",
    ),
    "baichuan-alibi": Case("baichuan", ALIBI | {"head_dim": 16}, tokens=PAST_A_SPLIT),
    "baichuan2-normalized-head": Case("baichuan", BAICHUAN2, tokens=9),
    "qwen3-moe-int4": on_dummy_weights("qwen3_moe", EXPERTS, "--quantization int4"),
    "qwen3_5-moe": on_dummy_weights("qwen3_5_moe_text", EXPERTS | HYBRID),
    "gemma4": on_dummy_weights("gemma4_text", EXPERTS | GEMMA4),
    "gpt-oss": on_dummy_weights("gpt_oss", EXPERTS | {"sliding_window": 20, "rope_scaling": YARN}),
    "ministral3": on_dummy_weights("ministral3", {"rope_scaling": YARN | {"llama_4_scaling_beta": 0.1}}),
}
ON_CUDA = [name for name in CASES if not name.endswith("float32")]

# What the second attention kernel of a GPU and tensor parallelism add to the cases that have already run.
WITH_MMA_ON_SM90 = ["llama", "llama-int8-cache", "mistral-window"]
ON_TWO_GPUS = [
    "llama-float16",
    "llama-int8-cache",
    "llama-biases-linear-rope",
    "qwen2-yarn-int8-cache",
    "qwen3-int4-int8-cache",
    "baichuan-alibi",
    "qwen3_5-moe",
]
