"""Times quire_attention on the CPU beside PyTorch, at Llama-2-7B's shape, and prints the docs' tables.

usage: PYTHONPATH=build/python .deps-test/bin/python tools/attention_bench.py [--only prefill|decode]
PyTorch gets its fastest type and layout, contiguous keys and values, and no rotating or appending to do.
"""

import argparse
import functools
import importlib
import itertools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

# OpenMP's idle threads would otherwise spin through the next contender's turn.
os.environ.setdefault("KMP_BLOCKTIME", "10")
PAUSE_SECONDS = 0.03

# By name, so that checking this file's types needs neither.
torch: Any = importlib.import_module("torch")
quire: Any = importlib.import_module("quire_attention")

HEADS, HEAD_SIZE, BLOCK_SIZE = 32, 128, 16
TYPES = ("float32", "bfloat16", "float16")
LAYOUTS = ("head-major", "token-major")

# Runs some calls, and gives how many.
Work = Callable[[], int]


def seconds_per_call(work: Work) -> float:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    calls = work()
    return (time.perf_counter() - start) / calls


def race(contenders: dict[str, Work], rounds: int) -> dict[str, float]:
    """Medians of alternating runs, after a round to warm up."""
    times = [{name: seconds_per_call(work) for name, work in contenders.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(each[name] for each in times[1:]) for name in contenders}


def over(function: Callable[..., object], operands: list[Any]) -> Work:
    def work() -> int:
        for each in operands:
            function(*each)
        return len(operands)

    return work


def by_head(flat: Any, sequences: int, tokens: int, layout: str) -> Any:
    """A [sequences, heads, tokens, head_size] view."""
    if layout == "head-major":
        return flat.view(sequences, HEADS, tokens, HEAD_SIZE)
    return flat.view(sequences, tokens, HEADS, HEAD_SIZE).transpose(1, 2)


def unfused(q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    scores = q @ k.transpose(2, 3)
    scores *= HEAD_SIZE**-0.5
    if mask is not None:
        scores += mask
    return scores.softmax(-1) @ v


def fastest(make: Callable[[str, str], Work]) -> tuple[str, str]:
    """The type and layout that suit a contender best. Those far behind are not tried twice."""
    works = {choice: make(*choice) for choice in itertools.product(TYPES, LAYOUTS)}
    times = {choice: seconds_per_call(work) for choice, work in works.items()}
    for choice in [choice for choice in works if times[choice] < 3 * min(times.values())]:
        times[choice] = min(seconds_per_call(works[choice]) for _ in range(3))
    return min(times, key=lambda choice: times[choice])


def shuffled_tables(sequences: int, tokens: int) -> Any:
    return torch.randperm(sequences * tokens // BLOCK_SIZE, dtype=torch.int32).view(sequences, -1)


def quire_prefill(tokens: int, type_name: str) -> Work:
    qkv = torch.randn(tokens, 3, HEADS, HEAD_SIZE).to(getattr(torch, type_name))
    caches = qkv.new_zeros(2, tokens // BLOCK_SIZE, BLOCK_SIZE, HEADS, HEAD_SIZE)
    angles = torch.outer(torch.arange(tokens), 10000 ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))
    starts = torch.tensor([0, tokens], dtype=torch.int32)
    call = functools.partial(quire.fused_attention, rope=torch.cat([angles.cos(), angles.sin()], 1))
    return over(call, [(*qkv.unbind(1), *caches, shuffled_tables(1, tokens), starts[1:], starts)])


def torch_prefill(fused: bool, tokens: int, type_name: str, layout: str) -> Work:
    qkv = torch.randn(3, tokens * HEADS * HEAD_SIZE).to(getattr(torch, type_name))
    if fused:
        call = functools.partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    else:
        call = functools.partial(unfused, mask=qkv.new_full((tokens, tokens), -torch.inf).triu(1))
    return over(call, [[by_head(each, 1, tokens, layout) for each in qkv]])


def prefill(lengths: list[int], rounds: int) -> None:
    sdpa, steps = (
        fastest(functools.partial(torch_prefill, fused, lengths[0] // 2)) for fused in (True, False)
    )
    print(f"\nCausal prefill. PyTorch: {', '.join(sdpa)}. Unfused: {', '.join(steps)}.\n")
    print("| Tokens | Quire's type | Quire, ms | PyTorch, ms | Unfused, ms | Quire's speed over PyTorch's |")
    print("| ---: | --- | ---: | ---: | ---: | ---: |")
    for tokens in lengths:
        contenders = {name: quire_prefill(tokens, name) for name in TYPES}
        contenders["sdpa"] = torch_prefill(True, tokens, *sdpa)
        contenders["unfused"] = torch_prefill(False, tokens, *steps)
        ms = {name: 1e3 * seconds for name, seconds in race(contenders, rounds).items()}
        for name in TYPES:
            print(
                f"| {tokens:,} | {name} | {ms[name]:.1f} | {ms['sdpa']:.1f} | {ms['unfused']:.1f} "
                f"| {ms['sdpa'] / ms[name]:.2f} |",
                flush=True,
            )


class Decode:
    """Each call takes the next caches of an arena far larger than the L3, as a model's layers do."""

    def __init__(self, arena_bytes: int) -> None:
        pattern = torch.randn(1 << 18)
        patterns = {name: pattern.to(getattr(torch, name)) for name in TYPES}
        self.arenas = {name: each.repeat(arena_bytes // each.nbytes) for name, each in patterns.items()}

    def caches(self, sequences: int, tokens: int, type_name: str) -> Any:
        arena, elements = self.arenas[type_name], sequences * tokens * HEADS * HEAD_SIZE
        return arena[: len(arena) // (2 * elements) * 2 * elements].view(-1, 2, elements)

    def quire(self, sequences: int, tokens: int, type_name: str) -> Work:
        query = torch.randn(sequences, HEADS, HEAD_SIZE).to(getattr(torch, type_name))
        pages = shuffled_tables(sequences, tokens), torch.full((sequences,), tokens, dtype=torch.int32)
        layers = self.caches(sequences, tokens, type_name).unflatten(2, (-1, BLOCK_SIZE, HEADS, HEAD_SIZE))
        return over(quire.paged_attention, [(query, *layer, *pages) for layer in layers])

    def torch(self, fused: bool, sequences: int, tokens: int, layers: int | None, *choice: str) -> Work:
        type_name, layout = choice
        query = torch.randn(sequences, HEADS, 1, HEAD_SIZE).to(getattr(torch, type_name))
        operands = [
            (query, *(by_head(each, sequences, tokens, layout) for each in layer))
            for layer in self.caches(sequences, tokens, type_name)[:layers]
        ]
        return over(torch.nn.functional.scaled_dot_product_attention if fused else unfused, operands)

    def plain_reads(self) -> dict[str, Work]:
        """Ways to read an arena once. The fastest stands for the memory's bandwidth."""
        arena = self.arenas["float32"]
        return {
            "sum": over(torch.sum, [(arena,)]),
            "sums of parts": over(torch.sum, [(arena.view(-1, 8, 1 << 15), (1, 2))]),
            "product": over(torch.mv, [(arena.view(-1, 4096), torch.ones(4096))]),
        }


def decode(lengths: list[int], rounds: int, batch: int, arena_bytes: int) -> None:
    cases = Decode(arena_bytes)
    sdpa, steps = (
        fastest(functools.partial(cases.torch, fused, 1, lengths[-1], 4)) for fused in (True, False)
    )
    print(f"\nDecode. PyTorch: {', '.join(sdpa)}. Unfused: {', '.join(steps)}.\n")
    print(
        "| Sequences | Tokens | Quire's type | Quire, ms | PyTorch, ms | Unfused, ms "
        "| Quire, GB/s | Memory, GB/s | Share |"
    )
    print("| ---: | ---: | --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for sequences, tokens in itertools.product((1, batch), lengths):
        reads = cases.plain_reads()
        contenders = {name: cases.quire(sequences, tokens, name) for name in TYPES} | reads
        contenders["sdpa"] = cases.torch(True, sequences, tokens, None, *sdpa)
        contenders["unfused"] = cases.torch(False, sequences, tokens, None, *steps)
        ms = {name: 1e3 * seconds for name, seconds in race(contenders, rounds).items()}
        bandwidth = arena_bytes / 1e6 / min(ms[name] for name in reads)
        for name in TYPES:
            rate = cases.caches(sequences, tokens, name)[0].nbytes / 1e6 / ms[name]
            print(
                f"| {sequences} | {tokens:,} | {name} | {ms[name]:.2f} | {ms['sdpa']:.2f} "
                f"| {ms['unfused']:.2f} | {rate:.1f} | {bandwidth:.1f} | {rate / bandwidth:.0%} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["prefill", "decode"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check this script")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    quire.set_num_threads(options.threads)
    lengths = [32] if options.small else [512, 2048]
    print(f"PyTorch {torch.__version__}, {options.threads} threads, medians of {options.rounds} rounds.")
    if options.only != "decode":
        prefill(lengths, options.rounds)
    if options.only != "prefill":
        decode(lengths, options.rounds, batch=8, arena_bytes=8 << 20 if options.small else 512 << 20)


if __name__ == "__main__":
    main()
