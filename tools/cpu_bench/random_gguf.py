"""Writes a Llama's shape as a GGUF file of random weights, to time llama.cpp without a checkpoint."""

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
UINT32, FLOAT32, STRING, ARRAY = 4, 6, 8, 9  # The types of metadata.
FILE_TYPES = {"F16": 1, "Q4_0": 2, "Q8_0": 7}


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
    "F32": BlockType(0, 1, 4, lambda _: struct.pack("<f", 1)),  # Only the norms' gains.
    "F16": BlockType(1, 1, 2, lambda spread: struct.pack("<e", random.gauss(0, spread))),
    "Q4_0": BlockType(2, 32, 18, lambda spread: signed_half(spread / 4.6) + random.randbytes(16)),
    "Q8_0": BlockType(8, 32, 34, lambda spread: signed_half(spread / 74) + random.randbytes(32)),
    "Q6_K": BlockType(
        14, 256, 210, lambda spread: random.randbytes(192) + b"\1" * 16 + signed_half(spread / 18.5)
    ),
}


@dataclasses.dataclass
class Tensor:
    name: str
    type: BlockType
    shape: list[int]  # Inputs first.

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

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    num_key_value_heads: int = 0
    head_dim: int = 0
    tie_word_embeddings: bool = False

    def __post_init__(self) -> None:
        self.num_key_value_heads = self.num_key_value_heads or self.num_attention_heads
        self.head_dim = self.head_dim or self.hidden_size // self.num_attention_heads


def read_shape(path: Path) -> Shape:
    try:
        config = json.loads(path.read_bytes())
        return Shape(
            **{field.name: config[field.name] for field in dataclasses.fields(Shape) if field.name in config}
        )
    except (ValueError, TypeError) as error:
        raise Failure(f"{path} is not a Llama's config: {error}") from None


def tensors_of(shape: Shape, file_type: str) -> Iterator[Tensor]:
    hidden, mlp = shape.hidden_size, shape.intermediate_size
    queries, keys = shape.num_attention_heads * shape.head_dim, shape.num_key_value_heads * shape.head_dim
    usual, gains = BLOCK_TYPES[file_type], BLOCK_TYPES["F32"]
    # As llama-quantize does, Q4_0 keeps more bits for the head.
    head = BLOCK_TYPES["Q8_0" if hidden % 256 else "Q6_K"] if file_type == "Q4_0" else usual
    yield Tensor("token_embd", head if shape.tie_word_embeddings else usual, [hidden, shape.vocab_size])
    if not shape.tie_word_embeddings:
        yield Tensor("output", head, [hidden, shape.vocab_size])
    yield Tensor("output_norm", gains, [hidden])
    matrices = {
        "attn_q": [hidden, queries],
        "attn_k": [hidden, keys],
        "attn_v": [hidden, keys],
        "attn_output": [queries, hidden],
        "ffn_gate": [hidden, mlp],
        "ffn_up": [hidden, mlp],
        "ffn_down": [mlp, hidden],
    }
    for layer in range(shape.num_hidden_layers):
        yield from (Tensor(f"blk.{layer}.{name}", gains, [hidden]) for name in ["attn_norm", "ffn_norm"])
        yield from (Tensor(f"blk.{layer}.{name}", usual, sizes) for name, sizes in matrices.items())


def metadata_of(shape: Shape, file_type: str) -> dict[str, Any]:
    tokens = ["<unk>", "<s>", "</s>", "\n"]
    return {
        "general.architecture": "llama",
        "general.file_type": FILE_TYPES[file_type],
        "llama.context_length": shape.max_position_embeddings,
        "llama.embedding_length": shape.hidden_size,
        "llama.feed_forward_length": shape.intermediate_size,
        "llama.block_count": shape.num_hidden_layers,
        "llama.attention.head_count": shape.num_attention_heads,
        "llama.attention.head_count_kv": shape.num_key_value_heads,
        "llama.attention.key_length": shape.head_dim,
        "llama.attention.value_length": shape.head_dim,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens + [f"▁{number}" for number in range(len(tokens), shape.vocab_size)],
    }


def encode_string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def encode_value(value: int | float | str | list[str]) -> bytes:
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
        header += encode_string(f"{tensor.name}.weight")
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
