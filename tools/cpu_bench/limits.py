"""The least time and memory that a workload could take on this machine."""

import dataclasses
import math
from collections.abc import Sequence
from statistics import median

from .load import WARM_UP_OUTPUT_TOKENS, WARM_UP_PROMPT_TOKENS, Workload

PAGE_TOKENS = 32  # Quire's default.


@dataclasses.dataclass(frozen=True)
class Limits:
    """What `quire bench --limits` prints. The sizes of weights are by value of --quantization."""

    instruction_set: str
    threads: int
    read_bytes_per_second: float
    float_operations_per_second: float
    int8_operations_per_second: float
    weight_bytes: dict[str, int]
    step_bytes: dict[str, int]
    cache_bytes_per_token: int
    operations_per_token: int
    further_operations_per_output: int
    attention_operations_per_pair: int
    quantized_checkpoint: bool = False

    def phase_seconds(
        self, workload: Workload, quantization: str, steps: int, rows: int, known: int
    ) -> float:
        """For each request to take `rows` tokens in `steps` steps, after `known` of its own.

        All clients share a step. It reads the weights and the shared prefix once, and gives each a token.
        """
        pairs = rows * (workload.shared_tokens + known + (rows + 1) / 2)
        products = rows * self.operations_per_token + steps * self.further_operations_per_output
        plain = quantization == "none" and not self.quantized_checkpoint
        arithmetic = workload.requests * (
            products / (self.float_operations_per_second if plain else self.int8_operations_per_second)
            + pairs * self.attention_operations_per_pair / self.float_operations_per_second
        )
        cached = workload.shared_tokens + workload.clients * (known + (rows + rows / steps) / 2)
        step_bytes = self.step_bytes[quantization] + cached * self.cache_bytes_per_token
        return max(arithmetic, workload.rounds * steps * step_bytes / self.read_bytes_per_second)

    def prefill_seconds(self, workload: Workload, quantization: str) -> float:
        return self.phase_seconds(workload, quantization, steps=1, rows=workload.own_tokens, known=0)

    def decode_seconds(self, workload: Workload, quantization: str) -> float:
        steps = workload.output_tokens - 1
        return self.phase_seconds(workload, quantization, steps, rows=steps, known=workload.own_tokens)

    def memory_bound_bytes(self, quantization: str, served: Sequence[Workload]) -> float:
        """Quire's aim: 1.1 times the weights, the pages that `served` use or leave cached, and 100 MiB."""
        pages = 0
        for workload in served:
            shared = workload.shared_tokens // PAGE_TOKENS
            warm_up_tokens = workload.shared_tokens + WARM_UP_PROMPT_TOKENS + WARM_UP_OUTPUT_TOKENS
            pages += math.ceil(warm_up_tokens / PAGE_TOKENS)
            pages += workload.requests * (math.ceil((workload.context_tokens - 1) / PAGE_TOKENS) - shared)
        cache_bytes = pages * PAGE_TOKENS * self.cache_bytes_per_token
        return 1.1 * self.weight_bytes[quantization] + cache_bytes + (100 << 20)


def pooled_limits(measured: Sequence[Limits]) -> Limits:
    """Noise only ever lowers the arithmetic. The memory's rate swings both ways with other machines' use."""
    return dataclasses.replace(
        measured[-1],
        read_bytes_per_second=median(each.read_bytes_per_second for each in measured),
        float_operations_per_second=max(each.float_operations_per_second for each in measured),
        int8_operations_per_second=max(each.int8_operations_per_second for each in measured),
    )
