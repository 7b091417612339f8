"""Small random checkpoints, saved by transformers."""

import contextlib
import copy
import json

import safetensors.torch
import torch
import transformers
from byte_tokenizer import save_byte_tokenizer

VOCAB_SIZE = 320
SHAPE = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,  # Large enough for attention to be far from uniform.
}


def randomize_vectors(model):
    """transformers starts vectors as zeros or ones, which would hide their mistakes."""
    for name, tensor in model.state_dict().items():
        if "norm" in name or name.endswith(("scale", "layer_scalar")):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith(("bias", "sinks")):
            tensor.normal_(0, 0.5)
        elif name.endswith("A_log"):
            tensor.uniform_(-4, 0)  # Slow enough for a state to last.


def save_with_random_vectors(folder, model, dtype=torch.bfloat16, **options):
    randomize_vectors(model)
    model.to(dtype).save_pretrained(folder, **options)
    save_byte_tokenizer(folder)
    return folder


def save_random_model(
    folder, model_type, dtype=torch.bfloat16, max_shard_size="1GB", save_original_format=True, **config
):
    """Saves a model and a tokenizer that has a token for each byte. `config` overrides the shape."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SHAPE | config))
    model = transformers.AutoModelForCausalLM.from_config(config)
    return save_with_random_vectors(
        folder, model, dtype, max_shard_size=max_shard_size, save_original_format=save_original_format
    )


def save_random_wrapper(folder, model_type, text_config, vision_config):
    """A text model with a tower for images."""
    torch.manual_seed(0)
    parts = copy.deepcopy({"text_config": SHAPE | text_config, "vision_config": vision_config})
    config = transformers.AutoConfig.for_model(model_type, **parts)
    return save_with_random_vectors(folder, transformers.AutoModelForImageTextToText.from_config(config))


def save_random_llama(folder, *arguments, **config):
    return save_random_model(folder, "llama", *arguments, **config)


def save_llama_with_large_biases(folder):
    """Its biases are as large as those of Qwen2.5's worst layers, whose K biases have norms of 600 to 900.

    Most of that is in a few channels that RoPE turns slowly. Q has large biases there too.
    """
    rope = {"rope_type": "default", "rope_theta": 1e6}
    save_random_llama(folder, attention_bias=True, head_dim=64, rope_parameters=rope)
    with editing_tensors(folder) as tensors:
        for name in sorted(name for name in tensors if name.endswith(".bias")):
            bias = tensors[name].normal_(0, 0.5).view(-1, 64)
            if "k_proj" in name:
                bias[:, [31, 61, 28, 12]] = torch.tensor([400, -300, 150, 40], dtype=bias.dtype)
            if "q_proj" in name:
                bias[:, [31, 62, 27]] = torch.tensor([10, -20, 20], dtype=bias.dtype)
    return folder


@contextlib.contextmanager
def editing_config(folder):
    path = folder / "config.json"
    config = json.loads(path.read_text())
    yield config
    path.write_text(json.dumps(config))


def edit_config(folder, **changes):
    with editing_config(folder) as config:
        config.update(changes)


@contextlib.contextmanager
def editing_tensors(folder):
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    yield tensors
    path.write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
