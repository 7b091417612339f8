"""Turns saved runs into Markdown tables."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median

from .command import PRECISIONS, markdown_table
from .limits import Limits, pooled_limits
from .runs import PEERS, QUIRE, Case, Pair, Run, Setup, by_case, grouped, median_ratio, pair_up

MEBIBYTE = 1 << 20


def medians(pairs: Sequence[Pair], figure: Callable[[Run], float]) -> tuple[float, float]:
    return median(figure(pair.quire) for pair in pairs), median(figure(pair.peer) for pair in pairs)


def digits(value: float) -> str:
    """Three significant ones, or all before the point."""
    return f"{value:,.{(value < 99.95) + (value < 9.995)}f}"


def case_cells(pairs: Sequence[Pair]) -> list[str]:
    run = pairs[0].quire
    return [" / ".join(dict.fromkeys([run.precision.name, run.precision.peer_name])), str(run.workload)]


def throughput_row(case: Case, peers: Sequence[str], limits: Limits) -> list[str]:
    workload, quantization = case.workload, case.precision.quantization
    floor = limits.prefill_seconds(workload, quantization) + limits.decode_seconds(workload, quantization)
    most = workload.requests * workload.output_tokens / floor

    def cell(runs: Iterable[Run]) -> str:
        rate = median(run.tokens_per_second for run in runs)
        return f"{digits(rate)} ({rate / most:.0%})"

    pairs = case.with_faster_peer
    ratios = [pair.ratio for pair in pairs]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(pairs) > 1 else ""
    return [
        *case_cells(pairs),
        cell(pair.quire for pair in pairs),
        *(cell(pair.peer for pair in case.peers[peer]) if peer in case.peers else "" for peer in peers),
        f"{median_ratio(pairs):.2f}{spread}",
        pairs[0].peer.engine,
        str(len(pairs)),
    ]


def settings_row(pairs: Sequence[Pair]) -> list[str]:
    return [
        *case_cells(pairs),
        pairs[0].peer.engine,
        f"`{pairs[0].peer.peer_flags}`",
        "{:,.0f} / {:,.0f}".format(*medians(pairs, lambda run: run.timing.cached_tokens)),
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
        pairs[0].peer.engine,
        cell(lambda run: run.timing.first_token_seconds, first_floor),
        cell(lambda run: run.timing.later_token_seconds, later_floor),
        "{:,.0f} / {:,.0f}".format(*medians(alike, lambda run: run.peak_memory_bytes / MEBIBYTE)),
        f"{limits.memory_bound_bytes(quantization, longest) / MEBIBYTE:,.0f}",
    ]


def launch_rows(peer: str, pairs: Sequence[Pair], limits: Limits) -> list[list[str]]:
    launches = grouped(
        (pair for pair in pairs if pair.peer.engine == peer and len(pair.quire.served) == 1),
        lambda pair: pair.quire.precision,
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
            peer,
            f"{ours:.2f} / {theirs:.2f}",
            f"{theirs + one_pass:.2f}" if precision == plain else "",
            f"{ours - seconds[plain][0]:+.2f}" if precision != plain and plain in seconds else "",
            str(len(launches[precision])),
        ]
        for precision, (ours, theirs) in seconds.items()
    ]


def setup_report(setup: Setup, pairs: Sequence[Pair]) -> str:
    limits = pooled_limits([pair.quire.limits for pair in pairs])
    cases = by_case(pairs)
    peers = [peer for peer in PEERS if any(peer in case.peers for case in cases)]
    at_best = [some for case in cases for some in case.peers.values()]
    counted = [pair for some in at_best for pair in some]
    versions = dict.fromkeys(f"- {pair.peer.engine}: `{pair.peer.peer_version}`" for pair in counted)
    head = ["Precision", "Workload"]
    latencies = ["First token, ms", "Each later token, ms"]
    launch = ["Launch to first token, s", "Quire's bound, s", "Quantizing adds, s", "Launches"]
    sections = [
        f"## {setup.model} {setup.quire_flags}".strip(),
        f"{setup.threads} thread(s) with {limits.instruction_set} read "
        f"{limits.read_bytes_per_second / 1e9:.1f} GB/s, "
        f"and reach {limits.float_operations_per_second / 1e9:.0f} GOP/s in floats and "
        f"{limits.int8_operations_per_second / 1e9:.0f} in int8. Figures are medians, "
        f"a percentage is the share of those limits, and a / b is {QUIRE} / the peer.",
        "\n".join(versions),
        markdown_table(
            [*head, f"{QUIRE}, tokens/s", *peers, "Ratio (range)", "Over the faster peer", "Pairs"],
            (throughput_row(case, peers, limits) for case in cases),
        ),
        markdown_table([*head, "Peer", "Its best flags", "Cached tokens"], map(settings_row, at_best)),
        markdown_table(
            [*head, "Peer", *latencies, "Peak memory, MiB", "Quire's bound, MiB"],
            (latency_row(some, limits) for some in at_best),
        ),
        markdown_table(
            ["Precision", "Peer", *launch],
            (row for peer in peers for row in launch_rows(peer, counted, limits)),
        ),
    ]
    return "\n\n".join(sections)


def report(runs: Sequence[Run]) -> str:
    setups = grouped(pair_up(runs), lambda pair: pair.quire.setup)
    return "\n\n".join(setup_report(setup, pairs) for setup, pairs in setups.items())
