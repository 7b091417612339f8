"""A random model of transformers as a GGUF file, laid out as llama.cpp's converter does."""

import copy
import itertools
import re

import numpy
import torch
import transformers
from checkpoints import SHAPE, randomize_vectors
from gguf_files import block_weights, byte_vocabulary, plain, random_tensor, write_gguf

ARCHITECTURES = {
    "mixtral": "llama",
    "ministral3": "mistral3",
    "qwen3_moe": "qwen3moe",
    "qwen3_next": "qwen3next",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "gpt_oss": "gpt-oss",
    "glm": "chatglm",
}

# Patterns for the rest of a name, once "model.layers." has become "blk.". The first that matches counts.
NAMES = {
    r"model.embed_tokens_per_layer": "per_layer_token_embd",
    r"model.embed_tokens": "token_embd",
    r"model.per_layer_model_projection": "per_layer_model_proj",
    r"model.per_layer_projection_norm": "per_layer_proj_norm",
    r"model.norm": "output_norm",
    r"lm_head": "output",
    r"input_layernorm": "attn_norm",
    r"post_attention_layernorm": "post_attention_norm",
    r"(pre|post)_feedforward_layernorm_": r"\1_ffw_norm_",
    r"pre_feedforward_layernorm": "ffn_norm",
    r"post_feedforward_layernorm": "post_ffw_norm",
    r"self_attn.o_proj": "attn_output",
    r"self_attn.(\w+)_proj": r"attn_\1",
    r"self_attn.sinks": "attn_sinks.weight",
    r"self_attn.": "attn_",
    r"mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    r"mlp.shared_expert.(\w+)_proj": r"ffn_\1_shexp",
    r"(?:mlp.)?experts.(\w+)_proj_bias": r"ffn_\1_exps.bias",
    r"(?:mlp.)?experts.(\w+)_proj": r"ffn_\1_exps.weight",
    r"mlp.(?:gate_(?=up))?(\w+)_proj": r"ffn_\1",
    r"mlp.gate|mlp.router|router.proj|router(?=.scale)": "ffn_gate_inp",
    r"router.per_expert_scale": "ffn_down_exps.scale",
    r"layer_scalar": "layer_output_scale.weight",
    r"per_layer_input_gate": "inp_gate",
    r"per_layer_projection": "proj",
    r"post_per_layer_input_norm": "post_norm",
    r"linear_attn.in_proj_qkvz": "ssm_in",
    r"linear_attn.in_proj_qkv": "attn_qkv",
    r"linear_attn.in_proj_z": "attn_gate",
    r"linear_attn.in_proj_ba": "ssm_ba",
    r"linear_attn.in_proj_b": "ssm_beta",
    r"linear_attn.in_proj_a": "ssm_alpha",
    r"linear_attn.out_proj": "ssm_out",
    r"linear_attn.A_log": "ssm_a",
    r"linear_attn.dt_bias": "ssm_dt.bias",
    r"linear_attn.": "ssm_",
}


def stored_name(name, architecture):
    pattern = next(pattern for pattern in NAMES if re.search(pattern, name))
    name = re.sub(pattern, NAMES[pattern], name.replace("model.layers.", "blk."), count=1)
    keeps_name = re.match("gemma|gpt-oss|qwen35|qwen3next", architecture)
    return name if keeps_name else name.replace("post_attention_norm", "ffn_norm")


def swapped(tensor, outer, inner, axis=0):
    """The axis, taken as [outer][inner][rest], becomes [inner][outer][rest]."""
    return tensor.unflatten(axis, (outer, inner, -1)).transpose(axis, axis + 1).flatten(axis, axis + 2)


def tile_value_heads(name, tensor, config):
    heads = config.linear_num_key_heads, config.linear_num_value_heads // config.linear_num_key_heads
    if re.search("ssm_conv1d|attn_qkv", name):
        start = 2 * config.linear_num_key_heads * config.linear_key_head_dim
        return torch.cat([tensor[:start], swapped(tensor[start:], *heads)])
    if re.search("ssm_(a|beta|dt|out)|attn_gate", name):
        return swapped(tensor, *heads, axis=int("ssm_out" in name))
    return tensor


def rearranged(name, tensor, architecture, config):
    """The stored tensors that have the elements of one of the model's."""
    if architecture in ("llama", "mistral3", "smollm3") and re.search(r"attn_[qk]\.", name):
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        tensor = swapped(tensor.unflatten(0, (-1, size)), 2, size // 2, axis=1).flatten(0, 1)
    if architecture.startswith("qwen35"):
        tensor = tile_value_heads(name, tensor, config)
    if architecture == "gpt-oss" and "exps.weight" in name:
        tensor = tensor.mT
    if "gate_up_exps" in name and architecture != "gemma4":
        parts = (tensor[:, ::2], tensor[:, 1::2]) if architecture == "gpt-oss" else tensor.chunk(2, 1)
        return {name.replace("gate_up", "gate"): parts[0], name.replace("gate_up", "up"): parts[1]}
    return {name: tensor.squeeze() if re.search("conv1d|inp_shexp", name) else tensor}


def fuse(tensors, parts, whole):
    for name in [name for name in tensors if f".{parts[0]}." in name]:
        if name.replace(parts[0], parts[-1]) in tensors:
            pieces = [tensors.pop(name.replace(parts[0], part)) for part in parts]
            tensors[name.replace(parts[0], whole)] = torch.cat(pieces)


def rope_of(model):
    """Its metadata and its tensors."""
    config = model.config
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    kind = rope["rope_type"]
    metadata = {
        ".rope.freq_base": float(rope["rope_theta"]),
        ".rope.freq_base_swa": config.rope_parameters.get("sliding_attention", {}).get("rope_theta"),
        ".rope.scaling.original_context_length": rope.get("original_max_position_embeddings"),
        ".attention.temperature_scale": rope.get("llama_4_scaling_beta"),
    }
    if kind in ("linear", "yarn"):
        metadata |= {".rope.scaling.type": kind, ".rope.scaling.factor": float(rope["factor"])}
    if kind == "longrope":
        metadata[".rope.scaling.attn_factor"] = model.model.rotary_emb.attention_scaling
        return metadata, {f"rope_factors_{n}.weight": rope[f"{n}_factor"] for n in ("short", "long")}
    if kind not in ("llama3", "proportional"):
        return metadata, {}
    scaled = getattr(model.model.rotary_emb, "inv_freq" if kind == "llama3" else "full_attention_inv_freq")
    unscaled = rope["rope_theta"] ** -(torch.arange(len(scaled)) / len(scaled))
    divisors = unscaled / scaled if kind == "llama3" else torch.where(scaled > 0, 1.0, 1e30)
    return metadata, {"rope_freqs.weight": divisors.numpy()}


def metadata_of(settings, architecture, layer_types):
    """`settings` are what the config was made from."""
    get = settings.get
    head_dim = get("head_dim", settings["hidden_size"] // settings["num_attention_heads"])
    metadata = {
        ".block_count": get("num_hidden_layers"),
        ".context_length": get("max_position_embeddings"),
        ".embedding_length": get("hidden_size"),
        ".feed_forward_length": get("intermediate_size"),
        ".attention.head_count": get("num_attention_heads"),
        ".attention.head_count_kv": get("num_key_value_heads"),
        ".attention.key_length": get("global_head_dim", head_dim),
        ".attention.layer_norm_rms_epsilon": get("rms_norm_eps"),
        ".attention.sliding_window": get("sliding_window"),
        ".attention.rope_pattern": [flag == 1 for flag in get("no_rope_layers", [])] or None,
        ".rope.dimension_count": int(get("global_head_dim", head_dim) * get("partial_rotary_factor", 1)),
        ".final_logit_softcapping": get("final_logit_softcapping"),
        ".expert_count": get("num_experts", get("num_local_experts")),
        ".expert_used_count": get("num_experts_per_tok", get("top_k_experts")),
        ".expert_feed_forward_length": get("moe_intermediate_size"),
        ".expert_shared_feed_forward_length": get("shared_expert_intermediate_size"),
    }
    if architecture == "gpt-oss":
        metadata[".expert_feed_forward_length"] = get("intermediate_size")
    if "linear_num_key_heads" in settings:
        metadata |= {
            ".attention.recurrent_layers": [kind == "linear_attention" for kind in layer_types],
            ".ssm.conv_kernel": 4,
            ".ssm.group_count": get("linear_num_key_heads"),
            ".ssm.state_size": get("linear_key_head_dim"),
            ".ssm.time_step_rank": get("linear_num_value_heads"),
            ".ssm.inner_size": get("linear_num_value_heads") * get("linear_value_head_dim"),
        }
    if architecture.startswith("gemma"):
        metadata[".attention.sliding_window_pattern"] = [kind == "sliding_attention" for kind in layer_types]
    if architecture == "gemma4":
        heads, width = get("num_key_value_heads"), get("intermediate_size")
        shared = get("num_kv_shared_layers", 0)
        metadata |= {
            ".attention.key_length_swa": head_dim,
            ".attention.head_count_kv": [
                get("num_global_key_value_heads", heads) if kind == "full_attention" else heads
                for kind in layer_types
            ],
            ".attention.shared_kv_layers": shared,
            ".feed_forward_length": [width] * (len(layer_types) - shared) + [2 * width] * shared,
            ".embedding_length_per_layer_input": get("hidden_size_per_layer_input"),
        }
    return metadata


def random_gguf(path, model_type, types, fusions=(), **config):
    """Its matrices take `types` in turn, as far as their rows allow. Returns the model with the same weights.

    Each of `fusions` is the names of some tensors of a layer, and that of the one in which they are stored.
    """
    torch.manual_seed(0)
    generator = numpy.random.default_rng(0)
    settings = SHAPE | {"rms_norm_eps": 1e-5} | config
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    randomize_vectors(model)
    state = model.state_dict()
    if config.tie_word_embeddings:
        del state["lm_head.weight"]

    # The elements' numbers are rearranged, so that what is stored can be put back in its place.
    architecture = ARCHITECTURES.get(model_type, model_type)
    sizes = [tensor.numel() for tensor in state.values()]
    values = torch.cat([tensor.flatten() for tensor in state.values()])
    places = {}
    for (name, tensor), numbers in zip(state.items(), torch.arange(len(values)).split(sizes), strict=True):
        places |= rearranged(
            stored_name(name, architecture), numbers.view(tensor.shape), architecture, config
        )
    for parts, whole in fusions:
        fuse(places, parts, whole)

    rope, factors = rope_of(model)
    tensors = {name: plain(divisors) for name, divisors in factors.items()}
    turns = itertools.cycle(types)
    for name, numbers in places.items():
        stored = values[numbers]
        if numbers.dim() > 1 and numbers.shape[-1] % 32 == 0 and not re.search("bias|gate_inp", name):
            if not re.search("ffn_up_(exps|shexp)", name):  # These keep the type of the gate before them.
                kind = next(kind for kind in turns if numbers.shape[-1] % block_weights(kind) == 0)
            tensors[name] = random_tensor(kind, tuple(numbers.shape), generator)
            values[numbers] = torch.from_numpy(tensors[name].values)
            continue
        if name.endswith("ssm_a"):
            stored = -stored.exp()
        elif re.match("gemma3|qwen35|qwen3next", architecture) and re.search("(?<!ssm_)norm", name):
            stored += 1
        tensors[name] = plain(stored.numpy())
    for tensor, elements in zip(state.values(), values.split(sizes), strict=True):
        tensor.copy_(elements.view(tensor.shape))

    metadata = metadata_of(settings, architecture, settings.get("layer_types")) | rope
    write_gguf(path, architecture, metadata | byte_vocabulary(settings["vocab_size"]), tensors)
    return model
