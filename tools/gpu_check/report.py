"""The tables. A figure that is missing is NaN until it is printed, as a dash."""

import math
from collections.abc import Iterable, Sequence

from .plan import PARALLEL, PRODUCTS, QUANTIZED, RECIPES, VARIANTS, WEIGHT_BYTES, Load, Model, Plan, Step
from .runner import Runner
from .stages import Results

ATTENTION_SOURCES = [*RECIPES, "unfused", "flash", "cudnn"]
SHOWN_FAILURES = 5  # With the end of their output. The log has all.

Row = Sequence[str | float]


def text_of(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell
    if math.isnan(cell):
        return "-"
    return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def table(title: str, head: Sequence[str], rows: Iterable[Row]) -> str:
    cells = [["", *head], *([text_of(cell) for cell in row] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ("  ".join([label.ljust(first), *map(str.rjust, rest, widths)]) for label, *rest in cells)
    return "\n".join([title, *lines])


def label_of(step: Step) -> str:
    return f"{'decode' if step.tokens == 1 else 'prefill'} {step.sequences} x {step.context}"


class Report:
    def __init__(self, plan: Plan, results: Results) -> None:
        self.plan = plan
        self.results = results
        self.bandwidth = results.get("copy", plan.gqa, "-", "bandwidth")

    def text(self) -> str:
        kernels = [self.products(), self.quantized_products(), self.steps()]
        return "\n\n".join([*kernels, self.identity(), self.ceilings(), self.attention(), self.engine()])

    def ceilings(self) -> str:
        model, step = self.plan.gqa, self.plan.steps[-1].without_past
        rate = 2 * step.rows * model.weights["gate_up"] / self.results.get("cublas", model, step, "gate_up")
        return (
            f"Copy bandwidth {text_of(self.bandwidth / 1e9)} GB/s, read and written. "
            f"cuBLAS {text_of(rate / 1e12)} TFLOP/s on gate_up at {step.rows} rows."
        )

    def attention(self) -> str:
        plan = self.plan

        def seconds(model: Model, step: Step) -> list[float]:
            return [self.results.get(source, model, step, "attention") for source in ATTENTION_SOURCES]

        rows: list[Row] = []
        for kind, model in [("MHA", plan.mha), ("GQA", plan.gqa)]:
            floor = model.kv_bytes(plan.decode) / self.bandwidth
            shares = (100 * floor / time for time in seconds(model, plan.decode))
            rows.append([f"{kind} {label_of(plan.decode)}, % of copy bandwidth", ">= 90", *shares])
            for step, target in plan.prefills.items():
                rates = (model.attention_flops(step) / time / 1e12 for time in seconds(model, step))
                rows.append([f"{kind} {label_of(step)}, TFLOP/s", f">= {target}, flash", *rates])
        for step, target in plan.prompts.items():
            times = (1e3 * plan.mha.layers * time for time in seconds(plan.mha, step))
            rows.append([f"{plan.mha.name}, all layers, {step.tokens} tokens, ms", f"<= {target}", *times])
        title = "Attention. Only mma and wgmma include paging, RoPE and append. flash and cudnn: PyTorch."
        return table(title, ["H100 target", *ATTENTION_SOURCES], rows)

    def engine(self) -> str:
        plan = self.plan

        def rates(load: Load) -> list[tuple[float, float]]:
            return [self.results.rates.get((variant, load), (math.nan, math.nan)) for variant in VARIANTS]

        def decodes(load: Load) -> list[float]:
            return [decode for _, decode in rates(load)]

        def costs(speeds: list[float]) -> list[float]:
            free = speeds[list(VARIANTS).index("free")]
            return [100 * (1 - speed / free) for speed in speeds]

        load = plan.saturated
        # The first output token comes from the prefill.
        saturated = [
            load.output_len / (load.input_len / prefill + (load.output_len - 1) / decode)
            for prefill, decode in rates(load)
        ]
        stream = decodes(plan.one_stream(plan.gqa))
        rows: list[Row] = [
            [f"{plan.mha.name}, one stream, tokens/s", ">= 190", *decodes(plan.one_stream(plan.mha))],
            [f"{plan.gqa.name}, one stream, tokens/s", ">= 170", *stream],
            ["  slower than free, %", "< 10", *costs(stream)],
            [f"{plan.gqa.name}, {load.concurrency} streams, output tokens/s", ">= 17,000", *saturated],
            ["  slower than free, %", "< 10", *costs(saturated)],
            ["  its prefill alone, tokens/s", "", *(prefill for prefill, _ in rates(load))],
            ["  its decode alone, tokens/s", "", *decodes(load)],
        ]
        title = "End to end, by quire bench. Each column changes one option; free is --no-deterministic."
        return table(title, ["H100 target", *VARIANTS], rows)

    def products(self) -> str:
        model = self.plan.gqa
        sources = [*PRODUCTS, "cublas"]
        rows: list[Row] = []
        for step in (step.without_past for step in self.plan.steps):
            for name, elements in model.weights.items():
                times = [self.results.get(source, model, step, name) for source in sources]
                rates = [
                    100 * 2 * elements / times[0] / self.bandwidth,
                    2 * elements * step.rows / times[0] / 1e12,
                ]
                rows.append([f"{name} x {step.rows}", *(1e6 * time for time in times), *rates])
        title = f"Products of {model.name} by rows, in microseconds. gate_up includes SwiGLU, but for cublas."
        return table(title, [*sources, "quire, % of copy", "quire, TFLOP/s"], rows)

    def quantized_products(self) -> str:
        model = self.plan.gqa
        rows: list[Row] = []
        for step in (step.without_past for step in self.plan.steps):
            plain = sum(self.results.get("quire", model, step, name) for name in model.weights)
            cells: list[float] = []
            for source, size in WEIGHT_BYTES.items():
                time = sum(self.results.get(source, model, step, name) for name in model.weights)
                floor = size * sum(model.weights.values()) / self.bandwidth
                cells += [1e6 * time, plain / time, 100 * floor / time]
            rows.append([f"layer x {step.rows}", *cells])
        head = [column for name in QUANTIZED for column in (name, "speed-up", "% of copy")]
        return table("A layer's products with quantized weights, in microseconds, against quire.", head, rows)

    def steps(self) -> str:
        model = self.plan.gqa

        def in_layers(source: str, step: Step, *operations: str) -> float:
            return (
                1e3 * model.layers * sum(self.results.get(source, model, step, name) for name in operations)
            )

        rows: list[Row] = []
        for step in self.plan.steps:
            rest = step.without_past
            parts = [
                in_layers("quire", rest, *model.weights),
                in_layers("mma", step, "attention"),
                in_layers("quire", rest, "norm", "norm"),
                1e3 * self.results.get("quire", model, rest, "head"),
            ]
            others = [
                in_layers("wgmma", step, "attention"),
                1e3 * self.results.get("cublas", model, rest, "head"),
            ]
            rows.append([label_of(step), *parts, sum(parts), *others])
        title = f"Where a step of {model.name} goes by default, in ms, from operations timed alone."
        head = ["products", "attention", "norms", "head, sampling", "sum", "(wgmma)", "(cublas head)"]
        return table(title, head, rows)

    def identity(self) -> str:
        sizes = ", ".join(str(step.sequences) for step in self.plan.crowds)
        title = f"One answer's bits in batches of {sizes}. Eager must match graphs; free may differ."
        return table(
            title,
            ["tokens and logprobs"],
            ([name, self.results.identity.get(name, "-")] for name in VARIANTS | PARALLEL),
        )


def summary(runner: Runner) -> str:
    failures = [outcome for outcome in runner.outcomes if outcome.problem]
    lines = list(runner.notes)
    for index, failure in enumerate(failures):
        lines.append(f"FAILED {failure.name}: {failure.problem}")
        if index < SHOWN_FAILURES:
            lines += (f"    {line:.150}" for line in failure.output.strip().splitlines()[-4:])
    return "\n".join([*lines, f"{len(failures)} of {len(runner.outcomes)} jobs failed."])
