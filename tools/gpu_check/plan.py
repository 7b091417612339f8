"""What is measured, at which sizes, and against which targets."""

import dataclasses
import json
from collections.abc import Mapping
from typing import NamedTuple

from .runner import ROOT

Options = Mapping[str, object]  # As in a config file.

RECIPES: dict[str, Options] = {name: {"attention_backend": name} for name in ("mma", "wgmma")}
PRODUCTS: dict[str, Options] = {
    "quire": {"matmul_backend": "quire"},
    "cublaslt": {"matmul_backend": "cublaslt"},
    "free": {"deterministic": False},
}
WEIGHT_BYTES = {"int8": 34 / 32, "int4": 18 / 32}  # With a bfloat16 scale for each 32.
QUANTIZED: dict[str, Options] = {name: {"quantization": name} for name in WEIGHT_BYTES}
# Each differs from the defaults in one option.
VARIANTS: dict[str, Options] = {
    "default": {},
    "free": PRODUCTS["free"],
    "cublaslt": PRODUCTS["cublaslt"],
    "wgmma": RECIPES["wgmma"],
    "eager": {"enforce_eager": True},
    **QUANTIZED,
    "int8-cache": {"kv_cache_dtype": "int8"},
}
PARALLEL: dict[str, Options] = {
    "2-gpus": {"tensor_parallel_size": 2},
    "2-gpus-eager": {"tensor_parallel_size": 2, "enforce_eager": True},
}
WITH_GRAPHS = {"eager": "default", "2-gpus-eager": "2-gpus"}  # These give the same bits.


def kernels_of(options: Options) -> str:
    """Names the kernels that the options choose."""
    if options.get("tensor_parallel_size"):
        return "nccl"
    names = ("wgmma", "cublaslt", "free", *QUANTIZED, "int8-cache")
    return next((name for name in names if options == VARIANTS[name]), "default")


class Step(NamedTuple):
    """Each sequence brings the last `tokens` of its `context` tokens."""

    sequences: int
    tokens: int
    context: int

    def __str__(self) -> str:
        return f"{self.sequences}x{self.tokens}x{self.context}"

    @property
    def rows(self) -> int:
        return self.sequences * self.tokens

    @property
    def without_past(self) -> "Step":
        return self._replace(context=self.tokens)


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    config: Mapping[str, int] = dataclasses.field(compare=False)  # Its config.json.

    @staticmethod
    def read(name: str, **changes: int) -> "Model":
        return Model(name, {**json.loads((ROOT / "models" / name / "config.json").read_text()), **changes})

    @property
    def layers(self) -> int:
        return self.config["num_hidden_layers"]

    @property
    def heads(self) -> tuple[int, int, int]:
        """Query heads, KV heads and their size."""
        queries = self.config["num_attention_heads"]
        return queries, self.config["num_key_value_heads"], self.config["hidden_size"] // queries

    @property
    def weights(self) -> dict[str, int]:
        """The elements of each matrix of a layer."""
        queries, kv_heads, size = self.heads
        hidden, mlp = self.config["hidden_size"], self.config["intermediate_size"]
        return {
            "qkv": hidden * (queries + 2 * kv_heads) * size,
            "out": hidden * queries * size,
            "gate_up": hidden * 2 * mlp,
            "down": hidden * mlp,
        }

    def kv_bytes(self, step: Step) -> int:
        """In one layer."""
        _, kv_heads, size = self.heads
        return step.sequences * step.context * 2 * kv_heads * size * 2

    def attention_flops(self, prompts: Step) -> float:
        """In one layer, and only below the diagonal, as FlashAttention counts."""
        queries, _, size = self.heads
        return prompts.sequences * queries * 4 * size * prompts.tokens**2 / 2


class Load(NamedTuple):
    """A run of quire bench."""

    model: Model
    concurrency: int
    input_len: int
    output_len: int


@dataclasses.dataclass(frozen=True)
class Plan:
    small: bool
    mha: Model
    gqa: Model
    decode: Step  # Of attention, at both models' heads.
    prefills: Mapping[Step, float]  # Likewise, each with its target in TFLOP/s.
    prompts: Mapping[Step, float]  # Through all of the MHA model's attention, with the target in ms.
    steps: tuple[Step, ...]  # Of the GQA model, timed operation by operation.
    crowds: tuple[Step, ...]  # See digest_answers in gpu_bench.
    stream: tuple[int, int]  # Tokens in and out.
    saturated: Load
    kernel_rounds: int
    bench_rounds: int
    rotation_bytes: int

    def attention_steps(self, model: Model) -> list[Step]:
        own = self.prompts if model == self.mha else self.steps
        return list(dict.fromkeys([self.decode, *self.prefills, *own]))

    def one_stream(self, model: Model) -> Load:
        return Load(model, 1, *self.stream)


def full_plan() -> Plan:
    gqa = Model.read("llama-3-8b")
    return Plan(
        small=False,
        mha=Model.read("llama-2-7b"),
        gqa=gqa,
        decode=Step(64, 1, 2048),
        prefills={Step(8, 2048, 2048): 450, Step(2, 8192, 8192): 550},
        prompts={Step(1, 512, 512): 0.7, Step(1, 2048, 2048): 3.3},
        steps=(Step(1, 1, 256), *(Step(rows, 1, 192) for rows in (16, 64, 128, 512)), Step(32, 128, 128)),
        crowds=tuple(Step(sequences, 90, 700) for sequences in (1, 2, 3, 8, 9, 17, 33, 64, 65, 130, 256)),
        stream=(192, 128),  # The mean context is 256.
        saturated=Load(gqa, 512, 128, 128),
        kernel_rounds=9,
        bench_rounds=3,
        rotation_bytes=512 << 20,  # Ten times an H100's L2.
    )


def small_plan() -> Plan:
    """The same stages at sizes that a simulated GPU gets through."""
    tiny = {
        "vocab_size": 128,
        "hidden_size": 128,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 128,
        "eos_token_id": 2,
    }
    gqa = Model.read("llama-3-8b", **tiny, num_key_value_heads=1)
    return Plan(
        small=True,
        mha=Model.read("llama-2-7b", **tiny, num_key_value_heads=2),
        gqa=gqa,
        decode=Step(2, 1, 16),
        prefills={Step(2, 16, 16): 450, Step(1, 32, 32): 550},
        prompts={Step(1, 8, 8): 0.7, Step(1, 32, 32): 3.3},
        steps=(Step(1, 1, 8), Step(2, 8, 8)),
        crowds=(Step(1, 8, 20), Step(5, 8, 20)),
        stream=(4, 4),
        saturated=Load(gqa, 4, 4, 4),
        kernel_rounds=1,
        bench_rounds=1,
        rotation_bytes=8 << 10,
    )
