"""The stages after the build. Each process covers one configuration, so that a hang loses only that."""

import dataclasses
import importlib.util
import json
import math
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from cpu_bench.load import TOKEN_IDS

from .plan import (
    ATTENTION,
    GEMMS,
    PARALLEL,
    QUANTIZED,
    SAME_BITS,
    STORED,
    VARIANTS,
    Load,
    Model,
    Options,
    Plan,
    Step,
    kernels_of,
)
from .programs import Programs
from .runner import ROOT, TOOLS, Job, Outcome, Runner
from .testing import run_tests

GPU_BENCH_SECONDS = 60
ENGINE_SECONDS = 90
IDENTITY_LAYERS = 2  # All layers have one shape, and more would only take longer to load.
DIGEST = re.compile(r"^result \S+ digest (\S+)$", re.M)
# In the engine's log: a warning, such as of a fast path that was dropped, or tuning that ran out of time.
NOTEWORTHY = re.compile(
    r"^\S+ \S+ (?:\[?warning[]:] (.*)|.* (\d+ of \d+ are left for the next start.*))$", re.M
)


@dataclasses.dataclass
class Results:
    # By the source (such as "mma" or "cublas"), the model's name, the step and the operation.
    values: dict[tuple[str, str, str, str], float] = dataclasses.field(default_factory=dict)
    # Tokens a second in prefill and in decode, by variant.
    rates: dict[tuple[str, Load], tuple[float, float]] = dataclasses.field(default_factory=dict)
    identity: dict[str, str] = dataclasses.field(default_factory=dict)  # A verdict for each variant.
    bandwidth: float = math.nan  # Bytes a second.
    flops: float = math.nan
    profiles: list[str] = dataclasses.field(default_factory=list)  # As quire bench prints them.

    def get(self, source: str, model: Model, step: Step | str, operation: str) -> float:
        """NaN if it was not measured, which carries through the arithmetic of a table."""
        return self.values.get((source, model.name, str(step), operation), math.nan)


@dataclasses.dataclass
class Stages:
    plan: Plan
    runner: Runner
    programs: Programs
    scratch: Path
    hopper: bool
    gpus: int = 1
    results: Results = dataclasses.field(default_factory=Results)
    ada: bool = False

    def tests(self) -> None:
        programs = dataclasses.replace(self.programs, env={**self.programs.env, **self._cache_env("tests")})
        run_tests(self.runner, programs, hopper=self.hopper, ada=self.ada, small=self.plan.small)

    def identity(self) -> None:
        gqa, crowds = self.plan.gqa, self.plan.crowds
        model = gqa.changed(num_hidden_layers=min(gqa.layers, IDENTITY_LAYERS))
        cache_bytes = 2 * model.layers * model.kv_bytes(crowds[-1]) + (1 << 20)

        def job(name: str, options: Options) -> Job:
            made = self._gpu_bench(
                "identity", name, model, {**options, "kv_cache_memory_bytes": cache_bytes}, crowds
            )
            # These share the GPU, so what they tune must not reach the runs that are timed.
            env = {**made.env, **self._cache_env(name)}
            return dataclasses.replace(made, env=env, kernels=kernels_of(options))

        variants = self._variants()
        jobs = [job(name, options) for name, options in variants.items()]
        outcomes = dict(zip(variants, self.runner.run_together(jobs), strict=True))
        if self.gpus > 1:  # One at a time, or each rank would wait for the others' turns on their GPUs.
            outcomes |= {name: self.runner.run(job(name, options)) for name, options in PARALLEL.items()}
        digests: dict[str, list[str]] = {}
        for name, outcome in outcomes.items():
            digests[name] = DIGEST.findall(outcome.output)
            if len(digests[name]) < len(crowds):
                continue
            alone = (digests[SAME_BITS.get(name, name)] or digests[name])[0]
            self._judge_identity(name, digests[name], alone, outcome.name, crowds)

    def limits(self) -> None:
        command = [self.programs.quire, "bench", "--limits", "--config", self._config(self.plan.gqa, {})]
        output = self.runner.run(Job("the GPU's limits", command, GPU_BENCH_SECONDS)).output
        if found := re.search(r"^{$.*^}$", output, re.M | re.S):
            limits = json.loads(found[0])
            self.results.bandwidth = limits["read_bytes_per_second"]
            self.results.flops = limits["float_operations_per_second"]

    def http(self) -> None:
        plan = self.plan
        model = plan.gqa.changed(vocab_size=max(plan.gqa.config["vocab_size"], TOKEN_IDS.stop))
        config = self._config(model, {"max_num_seqs": plan.saturated.concurrency})
        workloads = [load.workload(plan.bench_rounds) for load in plan.served]
        command = [sys.executable, "-m", "gpu_check.serving", self.programs.quire, config, *workloads]
        env = {**self._cache_env(), "PYTHONPATH": str(TOOLS)}
        output = self.runner.run(
            Job("serve through HTTP", command, 2 * ENGINE_SECONDS, env, "default")
        ).output
        self._read_results("http", model, output)

    def kernels(self) -> None:
        plan = self.plan
        for name, options in GEMMS.items():
            self._measure("gemms", name, plan.gqa, options, plan.gemms)
        for model in (plan.gqa, plan.mha):
            for name, options in ATTENTION.items():
                if self.hopper or name != "wgmma":
                    self._measure("attention", name, model, options, plan.attention_steps)
            self._measure("unfused", "unfused", model, {}, plan.attention_steps)
        self._measure("cublas", "cublas", plan.gqa, {}, plan.gemms)
        for name, options in QUANTIZED.items():
            self._measure("gemms", name, plan.gqa, options, plan.gemms)
        for name in STORED:
            self._measure(f"gemms:{name}", name, plan.gqa, {}, plan.gemms)

    def lora(self) -> None:
        job = self._gpu_bench("lora", "default", self.plan.gqa, {}, self.plan.adapted)
        output = self._run_timed(dataclasses.replace(job, limit_seconds=ENGINE_SECONDS)).output
        self._read_results("default", self.plan.gqa, output)

    def profile(self) -> None:
        for load in self.plan.served:
            self._profile(load, {})

    def families(self) -> None:
        """Their caches have the default size, as a hybrid's also holds its states."""
        plan = self.plan
        for model in plan.families:
            output = self.runner.run(self._gpu_bench("identity", "default", model, {}, plan.crowds)).output
            digests = DIGEST.findall(output)
            if len(digests) == len(plan.crowds):
                self._judge_identity(
                    model.name, digests, digests[0], f"identity at {model.name}'s shape", plan.crowds
                )
            for streams in plan.family_streams:
                load = Load(model, streams, *plan.stream)
                cache = {"kv_cache_memory_bytes": plan.options.get("kv_cache_memory_bytes")}
                self._read_rates("default", load, self._profile(load, cache))

    def encoder(self) -> None:
        model, steps = self.plan.encoder, self.plan.passages
        options = {"kv_cache_memory_bytes": None}
        output = self._run_timed(self._gpu_bench("embed", "default", model, options, steps)).output
        self._read_results("default", model, output)
        if len(digests := DIGEST.findall(output)) == len(steps):
            self._judge_identity(model.name, digests, digests[0], f"identity at {model.name}'s shape", steps)

    def pytorch(self) -> None:
        plan = self.plan
        python = ROOT / ".deps-test/bin/python" if plan.small else Path(sys.executable)
        if not (python.exists() if plan.small else importlib.util.find_spec("torch")):
            self.runner.notes.append("PyTorch is not installed, so its attention was not measured.")
            return
        cases = [
            (model.name, model.heads, step) for model in (plan.mha, plan.gqa) for step in plan.attention_steps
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
        for name in self._variants():
            self._bench(name, plan.one_stream(plan.gqa))
            if name != "eager":  # Launches are little of so large a step.
                self._bench(name, plan.saturated)
        self._bench("default", plan.one_stream(plan.mha))

    def _judge_identity(
        self, name: str, digests: list[str], alone: str, job: str, crowds: Iterable[Step]
    ) -> None:
        odd = ", ".join(
            str(c.sequences) for c, digest in zip(crowds, digests, strict=True) if digest != alone
        )
        self.results.identity[name] = f"differs at {odd}" if odd else "identical"
        if odd and name != "free":
            self.runner.record(Outcome(job, f"the answer differs in batches of {odd}"))

    def _profile(self, load: Load, further: Options) -> Outcome:
        title = f"{load.model.name}, {load.concurrency} stream(s)"
        job = self._bench_job("default", load, {"profile": True, "rounds": 1, **further})
        outcome = self.runner.run(dataclasses.replace(job, name=f"profile of {title}"))
        if found := re.search(r"^prefill: .*^  all [^\n]*", outcome.output, re.M | re.S):
            self.results.profiles.append(f"Profile of {title}.\n{found[0]}")
        elif not outcome.problem:
            self.runner.record(Outcome(outcome.name, "it printed no tables"))
        return outcome

    def _variants(self) -> dict[str, Options]:
        """On other GPUs than Hopper, mma is the default."""
        return {name: options for name, options in VARIANTS.items() if self.hopper or name != "mma"}

    def _cache_env(self, group: str = "timed") -> dict[str, str]:
        """The runs of a group share a tuning record, which starts empty."""
        return {"XDG_CACHE_HOME": str(self.scratch / f"cache-{group}")}

    def _config(self, model: Model, options: Options) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "config.json").write_text(json.dumps(model.config))
        common = {"model": str(folder), "load_format": "dummy", "device": "cuda", "dtype": "bfloat16"}
        (folder / "quire.json").write_text(json.dumps({**common, **self.plan.options, **options}))
        return folder / "quire.json"

    def _gpu_bench(
        self, task: str, source: str, model: Model, options: Options, steps: Iterable[Step]
    ) -> Job:
        config = self._config(model, {**options, "rounds": self.plan.kernel_rounds})
        command = [self.programs.gpu_bench, task, config, self.plan.rotation_bytes, *steps]
        env = {**self.programs.env, **self._cache_env()}
        if source == task:  # A yardstick.
            return Job(f"{task} at {model.name}'s shape", command, GPU_BENCH_SECONDS, env)
        name = f"{task} at {model.name}'s shape, {source}"
        return Job(name, command, GPU_BENCH_SECONDS, env, kernels_of(options))

    def _run_timed(self, job: Job) -> Outcome:
        """Notes what may explain a poor figure, at the first job that shows it."""
        outcome = self.runner.run(job)
        for warning, unfinished in NOTEWORTHY.findall(outcome.output):
            text = warning or f"tuning ran out of time: {unfinished}"
            if not any(note.endswith(text) for note in self.runner.notes):
                self.runner.notes.append(f"{job.name}: {text}")
        return outcome

    def _measure(self, task: str, source: str, model: Model, options: Options, steps: Iterable[Step]) -> None:
        output = self._run_timed(self._gpu_bench(task, source, model, options, steps)).output
        self._read_results(source, model, output)

    def _read_results(self, source: str, model: Model, output: str) -> None:
        for step, operation, value in re.findall(r"^result (\S+) (\S+) (\S+)$", output, re.M):
            self.results.values[source, model.name, step, operation] = float(value)

    def _bench_job(self, variant: str, load: Load, further: Options) -> Job:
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
            **further,
        }
        name = f"bench {model.name} x {concurrency}, {variant}"
        command = [self.programs.quire, "bench", "--config", self._config(model, options)]
        return Job(name, command, ENGINE_SECONDS, self._cache_env(), kernels_of(VARIANTS[variant]))

    def _bench(self, variant: str, load: Load) -> None:
        self._read_rates(variant, load, self._run_timed(self._bench_job(variant, load, {})))

    def _read_rates(self, variant: str, load: Load, outcome: Outcome) -> None:
        if found := re.search(r"^prefill +(\S+) tokens/s.*\ndecode +(\S+) tokens/s", outcome.output, re.M):
            self.results.rates[variant, load] = float(found[1]), float(found[2])
        elif not outcome.problem:
            self.runner.record(Outcome(outcome.name, "it printed no rates"))
