"""Turns saved turns into a Markdown table."""

from collections.abc import Sequence
from statistics import mean, median

from ..command import markdown_table
from ..limits import Limits, pooled_limits
from ..report import digits
from ..runs import QUIRE, Setup, grouped
from .engines import ONNX_RUNTIME, SENTENCE_TRANSFORMERS
from .turns import Run, Turn
from .workloads import CORPUS, QUERY, REQUEST_PASSAGES, REQUESTS

TITLES = {CORPUS: "All at once", REQUESTS: f"{REQUEST_PASSAGES} a request", QUERY: "One query"}


def useful_operations(limits: Limits, tokens: Sequence[int]) -> int:
    """Those of the GEMMs and of attention, without padding."""
    per_token, per_pair = limits.operations_per_token, limits.attention_operations_per_pair
    return sum(count * per_token + count * count * per_pair for count in tokens)


def run_of(turn: Turn, engine: str) -> Run:
    return next(run for run in turn.runs if run.engine == engine)


def row(turns: Sequence[Turn], engine: str, limits: Limits) -> list[str]:
    workload, tokens = turns[0].workload, turns[0].tokens
    runs = [run_of(turn, engine) for turn in turns]
    seconds = median(run.seconds for run in runs)
    ratios = [run_of(turn, engine).seconds / run_of(turn, QUIRE).seconds for turn in turns]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(turns) > 1 else ""
    operations = useful_operations(limits, tokens) / (len(tokens) if workload == QUERY else 1)
    return [
        TITLES[workload],
        engine,
        f"{digits(1000 * seconds)} ms"
        if workload == QUERY
        else f"{digits(len(tokens) / seconds)} passages/s",
        "" if engine == QUIRE else f"{median(ratios):.2f}{spread}",
        f"{operations / seconds / limits.float_operations_per_second:.0%}",
        "" if engine == SENTENCE_TRANSFORMERS else f"{max(run.difference for run in runs):.0e}",
        "; ".join(dict.fromkeys(run.setting for run in runs)),
    ]


def setup_report(setup: Setup, turns: Sequence[Turn]) -> str:
    limits = pooled_limits([turn.limits for turn in turns])
    cases = grouped(turns, lambda turn: (turn.workload, *turn.tokens)).values()
    header = ["Workload", "Engine", "Speed", "Quire's lead (range)", "Of peak", "Difference", "Best setting"]
    engines = (QUIRE, SENTENCE_TRANSFORMERS, ONNX_RUNTIME)
    sizes = [
        f"- {TITLES[turn.workload]}: {len(some)} turn(s) of {len(turn.tokens)} texts, which have "
        f"{min(turn.tokens)} to {max(turn.tokens)} tokens and {mean(turn.tokens):.0f} on average."
        for some in cases
        for turn in some[:1]
    ]
    sections = [
        f"## {setup.model} {setup.quire_flags}".strip(),
        f"{setup.threads} thread(s) with {limits.instruction_set} reach a peak of "
        f"{limits.float_operations_per_second / 1e9:.0f} GOP/s in float32. Figures are medians, and the "
        f"difference is the largest from an element of the vectors of {SENTENCE_TRANSFORMERS}.",
        markdown_table(header, (row(some, engine, limits) for some in cases for engine in engines)),
        "\n".join(sizes),
    ]
    return "\n\n".join(sections)


def report(turns: Sequence[Turn]) -> str:
    setups = grouped(turns, lambda turn: turn.setup)
    return "\n\n".join(setup_report(setup, some) for setup, some in setups.items())
