"""Writes a model's shape as a GGUF file of random weights, to time llama.cpp without a checkpoint."""

import argparse
import dataclasses
import functools
import json
import math
import random
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from .command import Failure, run_tool

ALIGNMENT = 32
POOL_BLOCKS = 20011  # A tensor repeats this many random blocks: a prime, so that its rows differ.
UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9  # The types of metadata.
ARCHITECTURES = {"llama": "llama", "qwen3_moe": "qwen3moe", "qwen3_5_text": "qwen35"}  # By model_type.
FILE_TYPES = {"F16": 1, "Q4_0": 2, "Q8_0": 7, "BF16": 32}


@dataclasses.dataclass(frozen=True)
class BlockType:
    number: int
    weights: int
    size: int
    draw: Callable[[float], bytes]  # A random block whose weights have about this standard deviation.


def signed_half(magnitude: float) -> bytes:
    return struct.pack("<e", random.choice([-magnitude, magnitude]))


# Each scale is divided by the standard deviation of what it multiplies: random codes.
BLOCK_TYPES = {
    "F32": BlockType(0, 1, 4, lambda spread: struct.pack("<f", random.gauss(0, spread))),
    "F16": BlockType(1, 1, 2, lambda spread: struct.pack("<e", random.gauss(0, spread))),
    "BF16": BlockType(30, 1, 2, lambda spread: struct.pack("<f", random.gauss(0, spread))[2:]),
    "Q4_0": BlockType(2, 32, 18, lambda spread: signed_half(spread / 4.6) + random.randbytes(16)),
    "Q8_0": BlockType(8, 32, 34, lambda spread: signed_half(spread / 74) + random.randbytes(32)),
    "Q6_K": BlockType(
        14, 256, 210, lambda spread: random.randbytes(192) + b"\1" * 16 + signed_half(spread / 18.5)
    ),
}

ONES = BlockType(0, 1, 4, lambda _: struct.pack("<f", 1))
DECAYS = BlockType(0, 1, 4, lambda _: struct.pack("<f", -math.e))  # As Quire's dummy weights have them.


@dataclasses.dataclass
class Tensor:
    name: str
    type: BlockType
    shape: list[int]  # Inputs first.
    suffix: str = ".weight"

    @property
    def size(self) -> int:
        if self.shape[0] % self.type.weights:
            raise Failure(
                f"{self.name} has rows of {self.shape[0]}, which are not whole blocks of {self.type.weights}"
            )
        return math.prod(self.shape) // self.type.weights * self.type.size


@dataclasses.dataclass
class Shape:
    """Named as in config.json."""

    model_type: str
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    num_key_value_heads: int = 0
    head_dim: int = 0
    intermediate_size: int = 0
    num_experts: int = 0
    num_experts_per_tok: int = 0
    moe_intermediate_size: int = 0
    full_attention_interval: int = 1
    linear_num_key_heads: int = 0
    linear_num_value_heads: int = 0
    linear_key_head_dim: int = 0  # llama.cpp gives values the same.
    linear_conv_kernel_dim: int = 0
    tie_word_embeddings: bool = False

    def __post_init__(self) -> None:
        if self.model_type not in ARCHITECTURES:
            raise ValueError(f"its model_type must be one of {', '.join(ARCHITECTURES)}")
        self.num_key_value_heads = self.num_key_value_heads or self.num_attention_heads
        self.head_dim = self.head_dim or self.hidden_size // self.num_attention_heads


def read_shape(path: Path) -> Shape:
    try:
        config = json.loads(path.read_bytes())
        return Shape(
            **{field.name: config[field.name] for field in dataclasses.fields(Shape) if field.name in config}
        )
    except (ValueError, TypeError) as error:
        raise Failure(f"{path} gives no shape: {error}") from None


def attention_tensors(shape: Shape, usual: BlockType) -> Iterator[Tensor]:
    hidden = shape.hidden_size
    queries, keys = shape.num_attention_heads * shape.head_dim, shape.num_key_value_heads * shape.head_dim
    gates = queries if shape.model_type == "qwen3_5_text" else 0
    yield Tensor("attn_q", usual, [hidden, queries + gates])
    yield from (Tensor(name, usual, [hidden, keys]) for name in ["attn_k", "attn_v"])
    yield Tensor("attn_output", usual, [queries, hidden])
    if shape.model_type != "llama":
        yield from (Tensor(name, ONES, [shape.head_dim]) for name in ["attn_q_norm", "attn_k_norm"])


def gated_delta_tensors(shape: Shape, usual: BlockType) -> Iterator[Tensor]:
    hidden, heads, size = shape.hidden_size, shape.linear_num_value_heads, shape.linear_key_head_dim
    convolved = (2 * shape.linear_num_key_heads + heads) * size
    yield Tensor("attn_qkv", usual, [hidden, convolved])
    yield Tensor("attn_gate", usual, [hidden, heads * size])
    yield from (Tensor(name, usual, [hidden, heads]) for name in ["ssm_alpha", "ssm_beta"])
    yield Tensor("ssm_conv1d", BLOCK_TYPES["F32"], [shape.linear_conv_kernel_dim, convolved])
    yield Tensor("ssm_dt", ONES, [heads], ".bias")
    yield Tensor("ssm_a", DECAYS, [heads], "")
    yield Tensor("ssm_norm", ONES, [size])
    yield Tensor("ssm_out", usual, [heads * size, hidden])


def mlp_tensors(shape: Shape, usual: BlockType) -> Iterator[Tensor]:
    hidden, size = shape.hidden_size, shape.moe_intermediate_size or shape.intermediate_size
    yield Tensor("post_attention_norm" if shape.model_type == "qwen3_5_text" else "ffn_norm", ONES, [hidden])
    if shape.num_experts:
        yield Tensor("ffn_gate_inp", BLOCK_TYPES["F32"], [hidden, shape.num_experts])
    ending, experts = ("_exps", [shape.num_experts]) if shape.num_experts else ("", [])
    for name, sizes in {"gate": [hidden, size], "up": [hidden, size], "down": [size, hidden]}.items():
        yield Tensor(f"ffn_{name}{ending}", usual, sizes + experts)


def tensors_of(shape: Shape, file_type: str) -> Iterator[Tensor]:
    hidden, usual = shape.hidden_size, BLOCK_TYPES[file_type]
    # As llama-quantize does, Q4_0 keeps more bits for the head.
    head = BLOCK_TYPES["Q8_0" if hidden % 256 else "Q6_K"] if file_type == "Q4_0" else usual
    yield Tensor("token_embd", head if shape.tie_word_embeddings else usual, [hidden, shape.vocab_size])
    if not shape.tie_word_embeddings:
        yield Tensor("output", head, [hidden, shape.vocab_size])
    yield Tensor("output_norm", ONES, [hidden])
    for layer in range(shape.num_hidden_layers):
        mixer = gated_delta_tensors if (layer + 1) % shape.full_attention_interval else attention_tensors
        for tensor in [Tensor("attn_norm", ONES, [hidden]), *mixer(shape, usual), *mlp_tensors(shape, usual)]:
            yield dataclasses.replace(tensor, name=f"blk.{layer}.{tensor.name}")


def metadata_of(shape: Shape, file_type: str) -> dict[str, Any]:
    sizes: dict[str, Any] = {
        "context_length": shape.max_position_embeddings,
        "embedding_length": shape.hidden_size,
        "feed_forward_length": shape.intermediate_size,
        "block_count": shape.num_hidden_layers,
        "attention.head_count": shape.num_attention_heads,
        "attention.head_count_kv": shape.num_key_value_heads,
        "attention.key_length": shape.head_dim,
        "attention.value_length": shape.head_dim,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    if shape.num_experts:
        sizes |= {
            "expert_count": shape.num_experts,
            "expert_used_count": shape.num_experts_per_tok,
            "expert_feed_forward_length": shape.moe_intermediate_size,
        }
    if shape.model_type == "qwen3_5_text":
        sizes |= {
            "full_attention_interval": shape.full_attention_interval,
            "rope.dimension_count": shape.head_dim // 4,
            "rope.dimension_sections": (11, 11, 10, 0),
            "ssm.conv_kernel": shape.linear_conv_kernel_dim,
            "ssm.state_size": shape.linear_key_head_dim,
            "ssm.group_count": shape.linear_num_key_heads,
            "ssm.time_step_rank": shape.linear_num_value_heads,
            "ssm.inner_size": shape.linear_num_value_heads * shape.linear_key_head_dim,
        }
    architecture = ARCHITECTURES[shape.model_type]
    tokens = ["<unk>", "<s>", "</s>", "\n"]
    return {
        "general.architecture": architecture,
        "general.file_type": FILE_TYPES[file_type],
        **{f"{architecture}.{key}": value for key, value in sizes.items()},
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens + [f"▁{number}" for number in range(len(tokens), shape.vocab_size)],
    }


def encode_string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def encode_value(value: int | float | str | list[str] | tuple[int, ...]) -> bytes:
    if isinstance(value, tuple):
        return struct.pack(f"<IIQ{len(value)}i", ARRAY, INT32, len(value), *value)
    if isinstance(value, list):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(encode_string, value))
    if isinstance(value, str):
        return struct.pack("<I", STRING) + encode_string(value)
    return (
        struct.pack("<If", FLOAT32, value) if isinstance(value, float) else struct.pack("<II", UINT32, value)
    )


def encode_header(metadata: dict[str, Any], tensors: list[Tensor]) -> bytes:
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(metadata))
    header += b"".join(encode_string(key) + encode_value(value) for key, value in metadata.items())
    offset = 0
    for tensor in tensors:
        rank = len(tensor.shape)
        header += encode_string(tensor.name + tensor.suffix)
        header += struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type.number, offset)
        offset += tensor.size + -tensor.size % ALIGNMENT
    return header + bytes(-len(header) % ALIGNMENT)


@functools.cache
def random_blocks(kind: BlockType, inputs: int) -> bytes:
    """Scaled to keep activations near 1."""
    return b"".join(kind.draw(1 / math.sqrt(inputs)) for _ in range(POOL_BLOCKS))


def write_weights(file: BinaryIO, tensor: Tensor) -> None:
    pool = random_blocks(tensor.type, tensor.shape[0])
    start = random.randrange(POOL_BLOCKS) * tensor.type.size
    pool = pool[start:] + pool[:start]
    for written in range(0, tensor.size, len(pool)):
        file.write(pool[: tensor.size - written])
    file.write(bytes(-tensor.size % ALIGNMENT))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/random-gguf", description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a config.json, such as models/llama-3.2-1b")
    parser.add_argument("type", choices=FILE_TYPES)
    parser.add_argument("output", type=Path, help="a file that does not exist yet")
    arguments = parser.parse_args()
    shape = read_shape(arguments.model / "config.json")
    tensors = list(tensors_of(shape, arguments.type))
    header = encode_header(metadata_of(shape, arguments.type), tensors)
    random.seed(0)
    with arguments.output.open("xb") as file:
        file.write(header)
        for tensor in tensors:
            write_weights(file, tensor)


if __name__ == "__main__":
    run_tool("random-gguf", main)
