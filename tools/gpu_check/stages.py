"""The stages after the build. Each process covers one configuration, so that a hang loses only that."""

import dataclasses
import importlib.util
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from .plan import (
    PARALLEL,
    PRODUCTS,
    QUANTIZED,
    RECIPES,
    VARIANTS,
    WITH_GRAPHS,
    Load,
    Model,
    Options,
    Plan,
    Step,
    kernels_of,
)
from .runner import ROOT, Job, Outcome, Runner
from .testing import run_tests

GPU_BENCH_SECONDS = 45
IDENTITY_LAYERS = 2  # All layers have one shape, and more would only take longer to load.


@dataclasses.dataclass
class Results:
    # By the source (such as "mma" or "cublas"), the model's name, the step and the operation.
    values: dict[tuple[str, str, str, str], float] = dataclasses.field(default_factory=dict)
    # Tokens a second in prefill and in decode, by variant.
    rates: dict[tuple[str, Load], tuple[float, float]] = dataclasses.field(default_factory=dict)
    identity: dict[str, str] = dataclasses.field(default_factory=dict)  # A verdict for each variant.

    def get(self, source: str, model: Model, step: Step | str, operation: str) -> float:
        """NaN if it was not measured, which carries through the arithmetic of a table."""
        return self.values.get((source, model.name, str(step), operation), float("nan"))


@dataclasses.dataclass
class Stages:
    plan: Plan
    runner: Runner
    build: Path
    scratch: Path
    hopper: bool
    gpus: int = 1
    results: Results = dataclasses.field(default_factory=Results)

    def tests(self) -> None:
        run_tests(self.runner, self.build, hopper=self.hopper, small=self.plan.small)

    def identity(self) -> None:
        gqa, crowds = self.plan.gqa, self.plan.crowds
        model = Model(gqa.name, {**gqa.config, "num_hidden_layers": min(gqa.layers, IDENTITY_LAYERS)})
        cache_bytes = 2 * model.layers * model.kv_bytes(crowds[-1]) + (1 << 20)

        def job(name: str, options: Options) -> Job:
            options = {**options, "kv_cache_memory_bytes": cache_bytes}
            return self._gpu_bench("identity", name, model, options, crowds)

        variants = self._usable(VARIANTS)
        jobs = [job(name, options) for name, options in variants.items()]
        outcomes = dict(zip(variants, self.runner.run_together(jobs), strict=True))
        if self.gpus > 1:  # One at a time, or each rank would wait for the others' turns on their GPUs.
            outcomes |= {name: self.runner.run(job(name, options)) for name, options in PARALLEL.items()}
        digests: dict[str, list[str]] = {}
        for name, outcome in outcomes.items():
            digests[name] = re.findall(r"^result \S+ digest (\S+)$", outcome.output, re.M)
            if len(digests[name]) < len(crowds):
                continue
            alone = (digests[WITH_GRAPHS.get(name, name)] or digests[name])[0]
            odd = [
                str(c.sequences) for c, digest in zip(crowds, digests[name], strict=True) if digest != alone
            ]
            self.results.identity[name] = f"differs at {', '.join(odd)}" if odd else "identical"
            if odd and name != "free":
                self.runner.record(
                    Outcome(outcome.name, f"the answer differs in batches of {', '.join(odd)}")
                )

    def kernels(self) -> None:
        plan = self.plan
        products = [step.without_past for step in plan.steps]
        self._measure("copy", "copy", plan.gqa, {}, [])
        self._measure("cublas", "cublas", plan.gqa, {}, products)
        for name, options in (PRODUCTS | QUANTIZED).items():
            self._measure("layer", name, plan.gqa, options, products)
        for model in (plan.mha, plan.gqa):
            for name, options in self._usable(RECIPES).items():
                self._measure("attention", name, model, options, plan.attention_steps(model))
            self._measure("unfused", "unfused", model, {}, plan.attention_steps(model))

    def pytorch(self) -> None:
        plan = self.plan
        python = ROOT / ".deps-test/bin/python" if plan.small else Path(sys.executable)
        if not (python.exists() if plan.small else importlib.util.find_spec("torch")):
            self.runner.notes.append("PyTorch is not installed, so its attention was not measured.")
            return
        cases = [
            (model.name, model.heads, step)
            for model in (plan.mha, plan.gqa)
            for step in plan.attention_steps(model)
        ]
        device = "cpu" if plan.small else "cuda"
        script = Path(__file__).with_name("torch_attention.py")
        command = [python, script, device, plan.kernel_rounds, plan.rotation_bytes, json.dumps(cases)]
        output = self.runner.run(Job("PyTorch's attention", command, 60)).output
        for source, name, step, seconds in re.findall(r"^result (\S+) (\S+) (\S+) (\S+)$", output, re.M):
            self.results.values[source, name, step, "attention"] = float(seconds)
        self.runner.notes += dict.fromkeys(re.findall(r"^note (.*)$", output, re.M))

    def engine(self) -> None:
        """The runs that matter most come first, in case time runs out."""
        plan = self.plan
        for name in self._usable(VARIANTS):
            self._bench(name, plan.one_stream(plan.gqa))
            # Launches and reading weights are little of so large a step.
            if name not in ("eager", *QUANTIZED):
                self._bench(name, plan.saturated)
            if name in ("default", "free"):
                self._bench(name, plan.one_stream(plan.mha))

    def _usable(self, variants: dict[str, Options]) -> dict[str, Options]:
        return {name: options for name, options in variants.items() if self.hopper or name != "wgmma"}

    def _config(self, model: Model, options: Options) -> Path:
        folder = self.scratch / str(len(list(self.scratch.iterdir())))
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(model.config))
        common = {"model": str(folder), "load_format": "dummy", "device": "cuda", "dtype": "bfloat16"}
        (folder / "quire.json").write_text(json.dumps({**common, **options}))
        return folder / "quire.json"

    def _gpu_bench(
        self, task: str, source: str, model: Model, options: Options, steps: Iterable[Step]
    ) -> Job:
        config = self._config(model, {**options, "rounds": self.plan.kernel_rounds})
        command = [self.build / "gpu_bench", task, config, self.plan.rotation_bytes, *steps]
        if source == task:  # A yardstick.
            return Job(f"{task} at {model.name}'s shape", command, GPU_BENCH_SECONDS)
        name = f"{task} at {model.name}'s shape, {source}"
        return Job(name, command, GPU_BENCH_SECONDS, kernels=kernels_of(options))

    def _measure(self, task: str, source: str, model: Model, options: Options, steps: Iterable[Step]) -> None:
        output = self.runner.run(self._gpu_bench(task, source, model, options, steps)).output
        for step, operation, value in re.findall(r"^result (\S+) (\S+) (\S+)$", output, re.M):
            self.results.values[source, model.name, step, operation] = float(value)

    def _bench(self, variant: str, load: Load) -> None:
        model, concurrency, input_len, output_len = load
        # Twice the need, and whole pages, so that no prompt of a round is evicted before its decode.
        tokens = Step(concurrency, 1, max(128, 2 * (input_len + output_len)))
        options = {
            **VARIANTS[variant],
            "concurrency": concurrency,
            "input_len": input_len,
            "output_len": output_len,
            "rounds": self.plan.bench_rounds,
            "max_num_seqs": concurrency if concurrency > 256 else None,
            "kv_cache_memory_bytes": model.layers * model.kv_bytes(tokens),
        }
        name = f"bench {model.name} x {concurrency}, {variant}"
        command = [self.build / "quire", "bench", "--config", self._config(model, options)]
        outcome = self.runner.run(Job(name, command, 60, kernels=kernels_of(VARIANTS[variant])))
        if found := re.search(r"^prefill +(\S+) tokens/s.*\ndecode +(\S+) tokens/s", outcome.output, re.M):
            self.results.rates[variant, load] = float(found[1]), float(found[2])
        elif not outcome.problem:
            self.runner.record(Outcome(name, "it printed no rates"))
