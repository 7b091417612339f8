"""Turns saved runs into Markdown tables."""

from collections.abc import Callable, Sequence
from statistics import median

from .command import PRECISIONS, markdown_table
from .limits import Limits, pooled_limits
from .runs import PEER, QUIRE, Pair, Run, Setup, by_case, grouped, pair_up

MEBIBYTE = 1 << 20


def medians(pairs: Sequence[Pair], figure: Callable[[Run], float]) -> tuple[float, float]:
    return median(figure(pair.quire) for pair in pairs), median(figure(pair.peer) for pair in pairs)


def digits(value: float) -> str:
    """Three significant ones, or all before the point."""
    return f"{value:,.{(value < 99.95) + (value < 9.995)}f}"


def case_cells(pairs: Sequence[Pair]) -> list[str]:
    run = pairs[0].quire
    return [" / ".join(dict.fromkeys([run.precision.name, run.precision.peer_name])), str(run.workload)]


def throughput_row(pairs: Sequence[Pair], limits: Limits) -> list[str]:
    workload, quantization = pairs[0].quire.workload, pairs[0].quire.precision.quantization
    floor = limits.prefill_seconds(workload, quantization) + limits.decode_seconds(workload, quantization)
    most = workload.requests * workload.output_tokens / floor
    ratios = [pair.ratio for pair in pairs]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(pairs) > 1 else ""
    return [
        *case_cells(pairs),
        *(
            f"{digits(rate)} ({rate / most:.0%})"
            for rate in medians(pairs, lambda run: run.tokens_per_second)
        ),
        f"{median(ratios):.2f}{spread}",
        str(len(pairs)),
        "{:,.0f} / {:,.0f}".format(*medians(pairs, lambda run: run.timing.cached_tokens)),
        f"`{pairs[0].peer.peer_flags}`",
    ]


def latency_row(pairs: Sequence[Pair], limits: Limits) -> list[str]:
    workload, quantization = pairs[0].quire.workload, pairs[0].quire.precision.quantization

    # Among several clients, a latency depends on whom a server takes first, and has no floor of its own.
    def cell(figure: Callable[[Run], float], floor: float) -> str:
        return " / ".join(
            digits(1000 * seconds) + (f" ({floor / seconds:.0%})" if workload.clients == 1 else "")
            for seconds in medians(pairs, figure)
        )

    first_floor = limits.prefill_seconds(workload, quantization) / workload.rounds
    later_floor = (
        limits.decode_seconds(workload, quantization) / workload.rounds / (workload.output_tokens - 1)
    )
    longest = max(pairs, key=lambda pair: len(pair.quire.served)).quire.served
    alike = [pair for pair in pairs if pair.quire.served == longest]
    return [
        *case_cells(pairs),
        cell(lambda run: run.timing.first_token_seconds, first_floor),
        cell(lambda run: run.timing.later_token_seconds, later_floor),
        "{:,.0f} / {:,.0f}".format(*medians(alike, lambda run: run.peak_memory_bytes / MEBIBYTE)),
        f"{limits.memory_bound_bytes(quantization, longest) / MEBIBYTE:,.0f}",
    ]


def launch_rows(pairs: Sequence[Pair], limits: Limits) -> list[list[str]]:
    launches = grouped(
        (pair for pair in pairs if len(pair.quire.served) == 1), lambda pair: pair.quire.precision
    )
    seconds = {
        each: medians(launches[each], lambda run: run.launch_seconds)
        for each in PRECISIONS
        if each in launches
    }
    plain = PRECISIONS[0]
    one_pass = limits.weight_bytes[plain.quantization] / limits.read_bytes_per_second
    return [
        [
            case_cells(launches[precision])[0],
            f"{ours:.2f} / {theirs:.2f}",
            f"{theirs + one_pass:.2f}" if precision == plain else "",
            f"{ours - seconds[plain][0]:+.2f}" if precision != plain and plain in seconds else "",
            str(len(launches[precision])),
        ]
        for precision, (ours, theirs) in seconds.items()
    ]


def setup_report(setup: Setup, pairs: Sequence[Pair]) -> str:
    limits = pooled_limits([pair.quire.limits for pair in pairs])
    cases = by_case(pairs).values()
    case = ["Precision", "Workload"]
    sections = [
        f"## {setup.model} {setup.quire_flags}".strip(),
        f"{setup.threads} thread(s) with {limits.instruction_set} read "
        f"{limits.read_bytes_per_second / 1e9:.1f} GB/s, "
        f"and reach {limits.float_operations_per_second / 1e9:.0f} GOP/s in floats and "
        f"{limits.int8_operations_per_second / 1e9:.0f} in int8. Figures are medians, "
        f"a percentage is the share of those limits, and a / b is {QUIRE} / {PEER}.",
        markdown_table(
            [*case, f"{QUIRE}, tokens/s", PEER, "Ratio (range)", "Pairs", "Cached tokens", "Peer's flags"],
            (throughput_row(some, limits) for some in cases),
        ),
        markdown_table(
            [*case, "First token, ms", "Each later token, ms", "Peak memory, MiB", "Quire's bound, MiB"],
            (latency_row(some, limits) for some in cases),
        ),
        markdown_table(
            ["Precision", "Launch to first token, s", "Quire's bound, s", "Quantizing adds, s", "Launches"],
            launch_rows([pair for some in cases for pair in some], limits),
        ),
    ]
    return "\n\n".join(sections)


def report(runs: Sequence[Run]) -> str:
    setups = grouped(pair_up(runs), lambda pair: pair.quire.setup)
    return "\n\n".join(setup_report(setup, pairs) for setup, pairs in setups.items())
