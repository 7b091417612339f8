"""Small variants of each family, as changes to the shape in checkpoints.py."""

from checkpoints import VOCAB_SIZE, save_random_model

YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 128}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
NO_PADDING = {"pad_token_id": 0}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 64}
HYBRID = {
    "num_hidden_layers": 3,
    "layer_types": [LINEAR, FULL, LINEAR],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 32,
}
GEMMA = {"layer_types": [SLIDING, FULL], "sliding_window": 45, "head_dim": 32}
GEMMA3 = GEMMA | {"query_pre_attn_scalar": 100, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}
GEMMA4 = GEMMA | {"global_head_dim": 64, "final_logit_softcapping": 4.0}
GEMMA4_DENSE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_MOE = GEMMA4_DENSE | {
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 8,
    "top_k_experts": 3,
    "moe_intermediate_size": 64,
}
GEMMA4_E = GEMMA4 | {
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
    "num_key_value_heads": 1,
    "global_head_dim": 512,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 24,
    "vocab_size_per_layer_input": VOCAB_SIZE,
}
MINISTRAL3 = {"head_dim": 32, "rope_parameters": YARN | {"llama_4_scaling_beta": 0.3}}
PHI_LONGROPE = NO_PADDING | {
    "partial_rotary_factor": 0.75,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1 + pair / 10 for pair in range(12)],
        "long_factor": [1.0 + pair for pair in range(12)],
    },
}
VARIANTS = {
    "mistral": ("mistral", {"sliding_window": 45}),
    "mistral-no-window": ("mistral", {"sliding_window": None, "head_dim": 48}),
    "ministral": ("ministral", {"sliding_window": 45, "head_dim": 32, "layer_types": [FULL, SLIDING]}),
    "ministral3": ("ministral3", MINISTRAL3),
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": 45}),
    "mixtral-stacked": ("mixtral", {"num_local_experts": 4, "save_original_format": False}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN, "tie_word_embeddings": True}),
    "qwen2-window": ("qwen2", {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 40}),
    "qwen3-biases": ("qwen3", {"attention_bias": True, "rope_parameters": {**YARN, "truncate": False}}),
    "qwen3-moe": (
        "qwen3_moe",
        EXPERTS | {"norm_topk_prob": True, "use_sliding_window": True, "sliding_window": 45},
    ),
    "qwen3-moe-unscaled": ("qwen3_moe", EXPERTS | {"mlp_only_layers": [0], "moe_intermediate_size": 40}),
    "qwen3.5": ("qwen3_5_text", HYBRID | {"attention_bias": True, "tie_word_embeddings": True}),
    "qwen3.5-moe": ("qwen3_5_moe_text", HYBRID | SHARED_EXPERT | {"save_original_format": False}),
    "qwen3-next": ("qwen3_next", HYBRID | EXPERTS | {"shared_expert_intermediate_size": 100}),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4_DENSE),
    "gemma4-e": ("gemma4_text", GEMMA4_E),
    "gemma4-moe": ("gemma4_text", GEMMA4_MOE),
    # Its weights are large enough for the activation's limit to matter.
    "gpt-oss": ("gpt_oss", {"num_local_experts": 6, "sliding_window": 45, "initializer_range": 0.18}),
    "phi3": ("phi3", NO_PADDING | {"sliding_window": 45}),
    "smollm3": (
        "smollm3",
        NO_PADDING | {"no_rope_layers": [1, 0], "use_sliding_window": True, "sliding_window": 45},
    ),
    "glm": ("glm", NO_PADDING | {"head_dim": 32}),
    "glm-yarn": ("glm", NO_PADDING | {"rope_parameters": {**YARN, "mscale": 2.0, "mscale_all_dim": 1.0}}),
    "llama-yarn": ("llama", {"rope_parameters": {**YARN, "attention_factor": 1.3, "beta_fast": 8.0}}),
}


def save_variant(folder, name):
    model_type, config = VARIANTS[name]
    return save_random_model(folder, model_type, **config)
