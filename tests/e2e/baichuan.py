"""Baichuan 1 and 2, which transformers lacks: random checkpoints, and their published arithmetic."""

import json

import safetensors.torch
import torch
import torch.nn.functional as F
from byte_tokenizer import save_byte_tokenizer

HEADS, HEAD_SIZE, MLP_SIZE, LAYERS = 5, 8, 56, 2  # As with the 13B's 40, the heads are no power of two.
HIDDEN = HEADS * HEAD_SIZE


def save_random_baichuan(folder, version, alibi):
    """Its config has the keys of the published ones: the 13B's for ALiBi, and else the 7B's."""
    vocabulary = {1: 320, 2: 125696}[version]
    config = {
        "architectures": ["BaiChuanForCausalLM" if (version, alibi) == (1, False) else "BaichuanForCausalLM"],
        "model_type": "baichuan",
        "vocab_size": vocabulary,
        "hidden_size": HIDDEN,
        "intermediate_size": MLP_SIZE,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "model_max_length" if alibi else "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6,
        "torch_dtype": "bfloat16",
    }
    torch.manual_seed(0)
    tensors = {
        "model.embed_tokens.weight": torch.randn(vocabulary, HIDDEN),
        "model.norm.weight": torch.rand(HIDDEN) + 0.5,
        "lm_head.weight": torch.randn(vocabulary, HIDDEN) * torch.rand(vocabulary, 1),
    }
    for layer in range(LAYERS):
        for name, tensor in {
            "input_layernorm": torch.rand(HIDDEN) + 0.5,
            "post_attention_layernorm": torch.rand(HIDDEN) + 0.5,
            "self_attn.W_pack": torch.randn(3 * HIDDEN, HIDDEN) / 5,
            "self_attn.o_proj": torch.randn(HIDDEN, HIDDEN) / 5,
            "mlp.gate_proj": torch.randn(MLP_SIZE, HIDDEN) / 5,
            "mlp.up_proj": torch.randn(MLP_SIZE, HIDDEN) / 5,
            "mlp.down_proj": torch.randn(HIDDEN, MLP_SIZE) / 5,
        }.items():
            tensors[f"model.layers.{layer}.{name}.weight"] = tensor
    tensors = {name: tensor.bfloat16() for name, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    save_byte_tokenizer(folder)
    return tensors


def alibi_slopes(heads):
    if heads.bit_count() == 1:
        return [2 ** (-8 * (head + 1) / heads) for head in range(heads)]
    lower = 2 ** (heads.bit_length() - 1)
    return (alibi_slopes(lower) + alibi_slopes(2 * lower)[::2])[:heads]


def baichuan_logprobs(tensors, version, alibi, tokens):
    """In float32, of each token after the first."""
    positions = torch.arange(len(tokens))
    mask = torch.full((len(tokens), len(tokens)), -torch.inf).triu(1)
    if alibi:
        mask = mask + torch.tensor(alibi_slopes(HEADS))[:, None, None] * positions
    angles = torch.outer(positions, 10000 ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))

    def rotated(heads):
        turned = torch.complex(*heads.chunk(2, -1)) * torch.polar(torch.ones(()), angles)
        return heads if alibi else torch.cat([turned.real, turned.imag], -1)

    def weight(name):
        return tensors[f"{name}.weight"].float()

    def normed(rows, name):
        return F.rms_norm(rows, [HIDDEN], weight(name), 1e-6)

    rows = weight("model.embed_tokens")[list(tokens)]
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        packed = normed(rows, f"{layer}.input_layernorm") @ weight(f"{layer}.self_attn.W_pack").T
        queries, keys, values = packed.view(-1, 3, HEADS, HEAD_SIZE).permute(1, 2, 0, 3)
        scores = rotated(queries) @ rotated(keys).mT / HEAD_SIZE**0.5 + mask
        attended = (scores.softmax(-1) @ values).transpose(0, 1).flatten(1)
        rows = rows + attended @ weight(f"{layer}.self_attn.o_proj").T
        inputs = normed(rows, f"{layer}.post_attention_layernorm")
        gate, up = (inputs @ weight(f"{layer}.mlp.{name}_proj").T for name in ("gate", "up"))
        rows = rows + (F.silu(gate) * up) @ weight(f"{layer}.mlp.down_proj").T
    head = F.normalize(weight("lm_head")) if version == 2 else weight("lm_head")
    logits = normed(rows, "model.norm") @ head.T
    return logits.log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]
