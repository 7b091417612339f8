"""The tables. A figure that is missing is NaN until it is printed, as a dash."""

import math
from collections.abc import Iterable, Sequence

from .plan import (
    ATTENTION,
    DECODE_PERCENT_OF_BANDWIDTH,
    FP8_SATURATED_TOKENS_PER_SECOND,
    GEMM_PERCENT_SLOWER,
    GEMMS,
    LORA_PERCENT_SLOWER,
    ONE_STREAM_TOKENS_PER_SECOND,
    PARALLEL,
    QUANTIZED_ONE_STREAM_TOKENS_PER_SECOND,
    SATURATED_TOKENS_PER_SECOND,
    VARIANTS,
    WEIGHT_BITS,
    Load,
    Model,
    Plan,
    Step,
)
from .runner import Runner
from .stages import Results

ATTENTION_SOURCES = [*ATTENTION, "unfused", "flash", "cudnn"]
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


def target_row(label: str, wanted: float, measured: float, *, at_most: bool = False) -> Row:
    met = measured <= wanted if at_most else measured >= wanted
    verdict = "not measured" if math.isnan(measured) else "met" if met else "MISSED"
    return [label, f"{'<=' if at_most else '>='} {text_of(wanted)}", measured, verdict]


class Report:
    def __init__(self, plan: Plan, results: Results, *, hopper: bool) -> None:
        self.plan = plan
        self.results = results
        self.default_attention = "wgmma" if hopper else "mma"

    def text(self) -> str:
        """What matters most comes last, where a terminal leaves it in view."""
        kernels = [self.gemms(), self.quantized_gemms(), self.attention(), *self.results.profiles]
        return "\n\n".join(
            [
                *kernels,
                self.identity(),
                self.families(),
                self.encoder(),
                self.lora(),
                self.engine(),
                self.http(),
                self.limits(),
                self.targets(),
            ]
        )

    def limits(self) -> str:
        return (
            f"The GPU reads {text_of(self.results.bandwidth / 1e9)} GB/s, "
            f"and cuBLASLt's largest GEMM runs at {text_of(self.results.flops / 1e12)} TFLOP/s."
        )

    def targets(self) -> str:
        plan, source = self.plan, self.default_attention
        one_stream, saturated = (self._served(load, "rate") for load in plan.served)
        lags = {f"{name} x {step.rows}": self._gemm_lag(step, name) for step, name in self._gemm_cases()}
        # One that is missing may be the slowest.
        worst = max(lags, key=lambda case: math.inf if math.isnan(lags[case]) else lags[case])
        rows = [
            target_row("One stream through HTTP, tokens/s", ONE_STREAM_TOKENS_PER_SECOND, one_stream),
            target_row("Saturated through HTTP, output tokens/s", SATURATED_TOKENS_PER_SECOND, saturated),
            *(
                target_row(
                    f"One stream in {name}, tokens/s", wanted, self._rates(name, plan.one_stream(plan.gqa))[1]
                )
                for name, wanted in QUANTIZED_ONE_STREAM_TOKENS_PER_SECOND.items()
            ),
            target_row(
                "Saturated in fp8, output tokens/s", FP8_SATURATED_TOKENS_PER_SECOND, self._saturated("fp8")
            ),
            target_row(
                f"Worst GEMM ({worst}), % slower than free", GEMM_PERCENT_SLOWER, lags[worst], at_most=True
            ),
            *(
                target_row(
                    f"Attention, {label_of(step)}, TFLOP/s", wanted, self._tflops(source, plan.gqa, step)
                )
                for step, wanted in plan.prefills.items()
            ),
            target_row(
                f"Attention, {label_of(plan.decode)}, % of bandwidth",
                DECODE_PERCENT_OF_BANDWIDTH,
                self._percent_of_bandwidth(source, plan.gqa),
            ),
            target_row(
                f"Eight adapters, {label_of(plan.adapted[0])}, % slower",
                LORA_PERCENT_SLOWER,
                self._lora_lag(plan.adapted[0], "adapted"),
                at_most=True,
            ),
        ]
        return table(
            f"Targets for {plan.gqa.name} on an H100, with the defaults.", ["wanted", "here", ""], rows
        )

    def http(self) -> str:
        rows: list[Row] = [
            [
                f"{load.concurrency} stream(s), {load.input_len} in and {load.output_len} out",
                self._served(load, "rate"),
                1e3 * self._served(load, "ttft"),
                1e3 * self._served(load, "inter_token"),
            ]
            for load in self.plan.served
        ]
        head = ["output tokens/s", "TTFT, ms", "inter-token, ms"]
        return table(f"{self.plan.gqa.name} through HTTP. The latencies are medians.", head, rows)

    def attention(self) -> str:
        plan = self.plan
        rows: list[Row] = []
        for kind, model in [("GQA", plan.gqa), ("MHA", plan.mha)]:
            shares = (self._percent_of_bandwidth(source, model) for source in ATTENTION_SOURCES)
            rows.append([f"{kind} {label_of(plan.decode)}, % of bandwidth", *shares])
            for step in plan.prefills:
                rates = (self._tflops(source, model, step) for source in ATTENTION_SOURCES)
                rows.append([f"{kind} {label_of(step)}, TFLOP/s", *rates])
        title = "Attention. Only mma and wgmma include paging, RoPE and append. flash and cudnn: PyTorch."
        return table(title, ATTENTION_SOURCES, rows)

    def engine(self) -> str:
        plan = self.plan

        def rates(load: Load) -> list[tuple[float, float]]:
            return [self._rates(variant, load) for variant in VARIANTS]

        def decodes(load: Load) -> list[float]:
            return [decode for _, decode in rates(load)]

        def costs(speeds: list[float]) -> list[float]:
            free = speeds[list(VARIANTS).index("free")]
            return [100 * (1 - speed / free) for speed in speeds]

        load = plan.saturated
        saturated = [self._saturated(variant) for variant in VARIANTS]
        stream = decodes(plan.one_stream(plan.gqa))
        rows: list[Row] = [
            [f"{plan.mha.name}, one stream, tokens/s", *decodes(plan.one_stream(plan.mha))],
            [f"{plan.gqa.name}, one stream, tokens/s", *stream],
            ["  slower than free, %", *costs(stream)],
            [f"{plan.gqa.name}, {load.concurrency} streams, output tokens/s", *saturated],
            ["  slower than free, %", *costs(saturated)],
            ["  its prefill alone, tokens/s", *(prefill for prefill, _ in rates(load))],
            ["  its decode alone, tokens/s", *decodes(load)],
        ]
        title = "The engine, by quire bench. Each column changes one option; free is --no-deterministic."
        return table(title, list(VARIANTS), rows)

    def families(self) -> str:
        plan = self.plan
        rows: list[Row] = [
            [
                f"{model.name}, {model.layers} layers, {streams} stream(s)",
                *self._rates("default", Load(model, streams, *plan.stream)),
                self.results.identity.get(model.name, "-"),
            ]
            for model in plan.families
            for streams in plan.family_streams
        ]
        head = ["prefill tokens/s", "decode tokens/s", "in any batch"]
        return table("A model with experts and a hybrid, by quire bench.", head, rows)

    def encoder(self) -> str:
        model = self.plan.encoder
        rows: list[Row] = []
        for step in self.plan.passages:
            seconds = self.results.get("default", model, step, "embed")
            verdict = self.results.identity.get(model.name, "-")
            rows.append([f"{step.sequences} passage(s)", 1e3 * seconds, step.sequences / seconds, verdict])
        title = f"{model.name}, by request. Passages have up to {self.plan.passages[0].tokens} tokens."
        return table(title, ["ms", "passages/s", "in any batch"], rows)

    def lora(self) -> str:
        model = self.plan.gqa
        rows: list[Row] = [
            [
                label_of(step),
                1e3 * self.results.get("default", model, step, "plain"),
                self._lora_lag(step, "idle"),
                self._lora_lag(step, "adapted"),
            ]
            for step in self.plan.adapted
        ]
        head = ["without slots, ms", "no adapter in use: % slower", "all in use: % slower"]
        return table(f"Steps of {model.name} with slots for eight adapters of rank 16.", head, rows)

    def gemms(self) -> str:
        model, results = self.plan.gqa, self.results
        sizes = {**model.weights, "head": model.config["vocab_size"] * model.config["hidden_size"]}
        sources = [*GEMMS, "cublas"]
        rows: list[Row] = []
        for step, name in self._gemm_cases():
            times = (1e6 * results.get(source, model, step, name) for source in sources)
            tuned = results.get("tuned", model, step, name)
            shares = [
                100 * 2 * sizes[name] / tuned / results.bandwidth,
                2 * sizes[name] * step.rows / tuned / 1e12,
            ]
            rows.append([f"{name} x {step.rows}", *times, self._gemm_lag(step, name), *shares])
        title = (
            f"GEMMs of {model.name} by rows, in microseconds. "
            "But for cublas, gate_up includes SwiGLU, and the LM head sampling."
        )
        return table(title, [*sources, "tuned: % slower than free", "% of bandwidth", "TFLOP/s"], rows)

    def quantized_gemms(self) -> str:
        model = self.plan.gqa
        rows: list[Row] = []
        for step in self.plan.gemms:
            plain = sum(self.results.get("tuned", model, step, name) for name in model.weights)
            times = [
                sum(self.results.get(source, model, step, name) for name in model.weights)
                for source in WEIGHT_BITS
            ]
            floors = [
                bits / 8 * sum(model.weights.values()) / self.results.bandwidth
                for bits in WEIGHT_BITS.values()
            ]
            rows += [
                [f"layer x {step.rows}", *(1e6 * time for time in times)],
                ["  speed-up", *(plain / time for time in times)],
                [
                    "  % of bandwidth",
                    *(100 * floor / time for floor, time in zip(floors, times, strict=True)),
                ],
            ]
        title = "A layer's GEMMs with quantized weights, in microseconds, against tuned."
        return table(title, list(WEIGHT_BITS), rows)

    def identity(self) -> str:
        sizes = ", ".join(str(step.sequences) for step in self.plan.crowds)
        title = f"One answer's bits in batches of {sizes}. Only free may differ."
        return table(
            title,
            ["tokens and logprobs"],
            ([name, self.results.identity.get(name, "-")] for name in VARIANTS | PARALLEL),
        )

    def _gemm_cases(self) -> list[tuple[Step, str]]:
        """The LM head takes a row for each sequence, so only decodes give it the step's rows."""
        names = list(self.plan.gqa.weights)
        return [(step, name) for step in self.plan.gemms for name in names + ["head"] * (step.tokens == 1)]

    def _gemm_lag(self, step: Step, name: str) -> float:
        tuned, free = (self.results.get(source, self.plan.gqa, step, name) for source in ("tuned", "free"))
        return 100 * (tuned / free - 1)

    def _lora_lag(self, step: Step, case: str) -> float:
        found, plain = (self.results.get("default", self.plan.gqa, step, name) for name in (case, "plain"))
        return 100 * (found / plain - 1)

    def _rates(self, variant: str, load: Load) -> tuple[float, float]:
        """Of prefill and of decode."""
        return self.results.rates.get((variant, load), (math.nan, math.nan))

    def _saturated(self, variant: str) -> float:
        """The first output token comes from the prefill."""
        load = self.plan.saturated
        prefill, decode = self._rates(variant, load)
        return load.output_len / (load.input_len / prefill + (load.output_len - 1) / decode)

    def _served(self, load: Load, figure: str) -> float:
        return self.results.get("http", load.model, load.workload(self.plan.bench_rounds), figure)

    def _tflops(self, source: str, model: Model, step: Step) -> float:
        return model.attention_flops(step) / self.results.get(source, model, step, "attention") / 1e12

    def _percent_of_bandwidth(self, source: str, model: Model) -> float:
        floor = model.kv_bytes(self.plan.decode) / self.results.bandwidth
        return 100 * floor / self.results.get(source, model, self.plan.decode, "attention")


def summary(runner: Runner) -> str:
    failures = runner.failures
    lines = list(runner.notes)
    for index, failure in enumerate(failures):
        lines.append(f"FAILED {failure.name}: {failure.problem}")
        if index < SHOWN_FAILURES:
            lines += (f"    {line:.150}" for line in failure.output.strip().splitlines()[-4:])
    return "\n".join([*lines, f"{len(failures)} of {len(runner.outcomes)} jobs failed."])
