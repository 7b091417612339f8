"""What is measured, at which sizes, and against which targets."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

Options = Mapping[str, object]  # As in a config file.

ATTENTION: dict[str, Options] = {name: {"attention_backend": name} for name in ("mma", "wgmma")}
GEMMS: dict[str, Options] = {
    "tuned": {},
    "portable": {"kernel_tuning_seconds": 0},
    "free": {"deterministic": False},
}
QUANTIZED: dict[str, Options] = {name: {"quantization": name} for name in ("int8", "int4", "fp8")}
STORED = ("awq", "q4_k", "q6_k", "mxfp4")  # Schemes that only checkpoints have, as gpu_bench names them.
# On the GPU, scales included.
WEIGHT_BITS = {
    "int8": 8.5,
    "int4": 4.5,
    "fp8": 8.25,
    "awq": 4.1875,
    "q4_k": 4.75,
    "q6_k": 6.625,
    "mxfp4": 4.5,
}
# Each differs from the defaults in one option.
VARIANTS: dict[str, Options] = {
    "default": {},
    "free": GEMMS["free"],
    "portable": GEMMS["portable"],
    "cublaslt": {"matmul_backend": "cublaslt"},
    "mma": ATTENTION["mma"],
    "eager": {"enforce_eager": True},
    **QUANTIZED,
    "int8-cache": {"kv_cache_dtype": "int8"},
}
PARALLEL: dict[str, Options] = {
    "2-gpus": {"tensor_parallel_size": 2},
    "2-gpus-eager": {"tensor_parallel_size": 2, "enforce_eager": True},
}
# Neither tuning nor graphs may change a bit.
SAME_BITS = {"portable": "default", "cublaslt": "default", "eager": "default", "2-gpus-eager": "2-gpus"}

# The targets, for Llama-3-8B's shape on an H100. Those of prefill attention are with their steps.
ONE_STREAM_TOKENS_PER_SECOND = 185
SATURATED_TOKENS_PER_SECOND = 18_000
QUANTIZED_ONE_STREAM_TOKENS_PER_SECOND = {"fp8": 300, "int4": 450}
FP8_SATURATED_TOKENS_PER_SECOND = 29_000
GEMM_PERCENT_SLOWER = 5
DECODE_PERCENT_OF_BANDWIDTH = 95
LORA_PERCENT_SLOWER = 15

# As in models/, which the GPU's machine need not have.
LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "tie_word_embeddings": False,
}
SHAPES: dict[str, dict[str, object]] = {
    "llama-2-7b": {
        **LLAMA,
        "vocab_size": 32000,
        "intermediate_size": 11008,
        "num_key_value_heads": 32,
        "max_position_embeddings": 4096,
    },
    "llama-3-8b": {
        **LLAMA,
        "vocab_size": 128256,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
    },
    "qwen3-30b-a3b": {
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "hidden_size": 2048,
        "num_hidden_layers": 48,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
    },
    "qwen3.5-27b": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248320,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_hidden_layers": 64,
        "num_attention_heads": 24,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 48,
    },
    "all-minilm-l6": {
        "model_type": "bert",
        "vocab_size": 30522,
        "hidden_size": 384,
        "intermediate_size": 1536,
        "num_hidden_layers": 6,
        "num_attention_heads": 12,
        "max_position_embeddings": 512,
    },
}


def kernels_of(options: Options) -> str:
    """Names the kernels that the options choose."""
    if options.get("tensor_parallel_size"):
        return "nccl"
    return next((name for name, known in (ATTENTION | VARIANTS).items() if options == known), "default")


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


@dataclasses.dataclass(frozen=True)
class Model:
    name: str
    config: Mapping[str, Any] = dataclasses.field(compare=False)  # Its config.json.

    @staticmethod
    def named(name: str) -> "Model":
        return Model(name, {**SHAPES[name], "dtype": "bfloat16"})

    def changed(self, **changes: int) -> "Model":
        return Model(self.name, {**self.config, **changes})

    @property
    def layers(self) -> int:
        return int(self.config["num_hidden_layers"])

    @property
    def heads(self) -> tuple[int, int, int]:
        """Query heads, KV heads and their size."""
        queries = self.config["num_attention_heads"]
        size = self.config.get("head_dim", self.config["hidden_size"] // queries)
        return queries, self.config["num_key_value_heads"], size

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
    """Requests that run at once, in quire bench or through HTTP."""

    model: Model
    concurrency: int
    input_len: int
    output_len: int

    def workload(self, rounds: int) -> str:
        """As tools/compare spells it."""
        return f"{self.concurrency}x{rounds}:{self.input_len}/{self.output_len}"


@dataclasses.dataclass(frozen=True)
class Plan:
    small: bool
    mha: Model
    gqa: Model
    decode: Step  # Of attention, at both models' heads.
    prefills: Mapping[Step, float]  # Likewise, each with its target in TFLOP/s.
    gemms: tuple[Step, ...]  # Of the GQA model, with no cached tokens.
    crowds: tuple[Step, ...]  # See digest_answers in gpu_bench.
    adapted: tuple[Step, ...]  # See time_adapters in gpu_bench. The first has the target.
    stream: tuple[int, int]  # Tokens in and out.
    saturated: Load
    families: tuple[Model, ...]  # One with experts and a hybrid.
    family_streams: tuple[int, ...]
    encoder: Model
    passages: tuple[Step, ...]  # See time_embeddings in gpu_bench.
    kernel_rounds: int
    bench_rounds: int
    rotation_bytes: int
    options: Options  # For every run, unless it has its own.

    @property
    def attention_steps(self) -> list[Step]:
        return [self.decode, *self.prefills]

    @property
    def served(self) -> list[Load]:
        return [self.one_stream(self.gqa), self.saturated]

    def one_stream(self, model: Model) -> Load:
        return Load(model, 1, *self.stream)


def full_plan() -> Plan:
    gqa = Model.named("llama-3-8b")
    return Plan(
        small=False,
        mha=Model.named("llama-2-7b"),
        gqa=gqa,
        decode=Step(64, 1, 2048),
        prefills={Step(8, 2048, 2048): 550, Step(2, 8192, 8192): 630},
        gemms=(
            *(Step(rows, 1, 1) for rows in (1, 8, 16, 32, 64, 128, 256, 512)),
            *(Step(rows // 1024, 1024, 1024) for rows in (1024, 2048, 4096, 8192)),
        ),
        crowds=tuple(Step(sequences, 90, 700) for sequences in (1, 2, 3, 8, 9, 17, 33, 64, 65, 130, 256)),
        adapted=(Step(16, 1, 256), Step(1, 1, 256), Step(256, 1, 64), Step(8, 1024, 1024)),
        stream=(192, 128),  # The mean context is 256.
        saturated=Load(gqa, 512, 128, 128),
        # A quarter of their layers shows the same kernels, and loads in a quarter of the time.
        families=(
            Model.named("qwen3-30b-a3b").changed(num_hidden_layers=12),
            Model.named("qwen3.5-27b").changed(num_hidden_layers=16),
        ),
        family_streams=(1, 64),
        encoder=Model.named("all-minilm-l6"),
        passages=tuple(Step(sequences, 256, 128) for sequences in (1, 32, 2048)),
        kernel_rounds=9,
        bench_rounds=3,
        rotation_bytes=512 << 20,  # Ten times an H100's L2.
        options={},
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
    }
    narrow = tiny | {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 64}
    hybrid = {"full_attention_interval": 2, "linear_num_key_heads": 1, "linear_num_value_heads": 1}
    gqa = Model.named("llama-3-8b").changed(**tiny, num_key_value_heads=1)
    return Plan(
        small=True,
        mha=Model.named("llama-2-7b").changed(**tiny, num_key_value_heads=2),
        gqa=gqa,
        decode=Step(2, 1, 16),
        prefills={Step(2, 16, 16): 550, Step(1, 32, 32): 630},
        gemms=(Step(1, 1, 1), Step(2, 8, 8)),
        crowds=(Step(1, 8, 20), Step(5, 8, 20)),
        adapted=(Step(3, 1, 2), Step(2, 8, 8)),
        stream=(4, 4),
        saturated=Load(gqa, 4, 4, 4),
        families=(
            Model.named("qwen3-30b-a3b").changed(
                **narrow, num_experts=8, num_experts_per_tok=2, moe_intermediate_size=32
            ),
            Model.named("qwen3.5-27b").changed(**narrow, **hybrid),
        ),
        family_streams=(2,),
        encoder=Model.named("all-minilm-l6").changed(**tiny),
        passages=(Step(1, 8, 20), Step(5, 8, 20)),
        kernel_rounds=1,
        bench_rounds=1,
        rotation_bytes=8 << 10,
        options={"kernel_tuning_seconds": 0.1, "kv_cache_memory_bytes": 1 << 20},
    )
