"""Tiny checkpoints whose every bit follows from SHAKE-128 and IEEE 754, and so from no library's version."""

import hashlib
import json
import math

import numpy as np
import safetensors.torch
import torch

SHAPE = {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
}
META_NAMES = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{role}_proj": f"attention.w{role}" for role in "qkvo"},
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
}


def random_words(seed, count):
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(2 * count), "<u2")


def random_tensor(name, shape):
    values = random_words(name, math.prod(shape)).reshape(shape) / 32768 - 1
    if len(shape) == 2:
        values *= 2.5 / math.sqrt(shape[1])  # Large enough for attention to be far from uniform.
    elif "norm" in name:
        values = 1 + values / 2
    if name.endswith(("k_proj.bias", "k_norm.weight")):
        values[11::12] *= 8  # The outliers that the int8 KV cache must balance.
    return torch.from_numpy(values.astype(np.float32))


def layer_shapes(config):
    family, hidden, mlp = config["model_type"], config["hidden_size"], config["intermediate_size"]
    queries, keys = (config["head_dim"] * config[f"num_{kind}_heads"] for kind in ["attention", "key_value"])
    qkv = {"q_proj": queries, "k_proj": keys, "v_proj": keys}
    if family == "baichuan":
        qkv = {"W_pack": queries + 2 * keys}
    gate_and_up = {"gate_up_proj": 2 * mlp} if family == "glm" else {"gate_proj": mlp, "up_proj": mlp}

    shapes = {f"self_attn.{name}.weight": (rows, hidden) for name, rows in qkv.items()}
    shapes |= {f"mlp.{name}.weight": (rows, hidden) for name, rows in gate_and_up.items()}
    shapes |= {"self_attn.o_proj.weight": (hidden, queries), "mlp.down_proj.weight": (hidden, mlp)}
    shapes |= {"input_layernorm.weight": (hidden,), "post_attention_layernorm.weight": (hidden,)}
    if family in ("qwen2", "glm") or config.get("attention_bias"):
        shapes |= {f"self_attn.{name}.bias": (rows,) for name, rows in qkv.items()}
    if family != "glm" and config.get("attention_bias"):
        shapes["self_attn.o_proj.bias"] = (hidden,)
    if family == "qwen3":
        shapes |= {f"self_attn.{role}_norm.weight": (config["head_dim"],) for role in "qk"}
    return shapes


def random_tensors(config):
    vocabulary = (config["vocab_size"], config["hidden_size"])
    shapes = {"model.embed_tokens.weight": vocabulary, "model.norm.weight": (config["hidden_size"],)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = vocabulary
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in layer_shapes(config).items()}
    dtype = getattr(torch, config["dtype"])
    return {name: random_tensor(name, shape).to(dtype) for name, shape in shapes.items()}


def save_config(folder, config):
    """Alone, it serves Quire's dummy weights, whose bits follow from SHA-256 and C++'s Mersenne Twister."""
    (folder / "config.json").write_text(json.dumps(config))


def save_safetensors(folder, config):
    save_config(folder, config)
    safetensors.torch.save_file(random_tensors(config), folder / "model.safetensors")


def save_pytorch(folder, config):
    save_config(folder, config)
    torch.save(random_tensors(config), folder / "pytorch_model.bin")


def save_meta(folder, config):
    """Meta's original form of Llama 2, whose RoPE is interleaved."""

    def meta_name(name):
        for ours, theirs in META_NAMES.items():
            name = name.replace(ours, theirs)
        return name

    params = {
        "dim": config["hidden_size"],
        "multiple_of": config["intermediate_size"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "n_layers": config["num_hidden_layers"],
        "vocab_size": config["vocab_size"],
    }
    (folder / "params.json").write_text(json.dumps(params))
    tensors = {meta_name(name): tensor for name, tensor in random_tensors(config).items()}
    torch.save(tensors, folder / "consolidated.00.pth")
