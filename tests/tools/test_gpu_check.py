"""What a rehearsal of tools/gpu-check cannot show: jobs that go wrong, and the arithmetic of the tables."""

import io
import re
import time

import pytest
from gpu_check.plan import Step, full_plan, small_plan
from gpu_check.report import Report, summary
from gpu_check.runner import Job, Runner
from gpu_check.stages import Results, Stages


@pytest.fixture
def runner():
    return Runner(time.monotonic() + 600, io.StringIO())


def shell(name, script, limit=60):
    return Job(name, ["sh", "-c", script], limit)


def stages_with_gpu_bench(runner, folder, script):
    program = folder / "gpu_bench"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return Stages(small_plan(), runner, folder, folder, hopper=True, gpus=2)


def test_a_job_that_fails_or_hangs_loses_no_other(runner, tmp_path):
    lock = tmp_path / "lock"
    hang, crash, absent, fine = runner.run_together(
        [
            shell("hang", f"trap '' TERM; flock {lock} sleep 600 & wait", limit=2),
            shell("crash", "echo the cause; exit 3"),
            Job("absent", ["./no-such-program"], 60),
            shell("fine", "echo 1"),
        ]
    )
    assert hang.problem.startswith("stopped after")
    assert lock.exists() and runner.run(Job("its child has ended", ["flock", lock, "true"], 60)).problem == ""
    assert absent.problem.startswith("could not start")
    assert (crash.problem, fine.problem, fine.output) == ("exit status 3", "", "1\n")
    assert "FAILED crash: exit status 3\n    the cause\n" in summary(runner)
    assert summary(runner).endswith("3 of 5 jobs failed.")


def test_nothing_runs_past_the_deadline():
    runner = Runner(time.monotonic() + 1, io.StringIO())
    assert runner.run(shell("slow", "sleep 600", limit=600)).problem
    assert runner.run(shell("late", "true")).problem == "not run: no time was left"


def test_kernels_that_keep_hanging_leave_the_time_to_the_others(runner):
    problems = [runner.run(Job("hang", ["sleep", 600], 0.1, kernels="wgmma")).problem for _ in range(3)]
    assert [problem.split()[0] for problem in problems] == ["stopped", "stopped", "not"]
    assert runner.run(Job("fine", ["true"], 60, kernels="default")).problem == ""


def test_results_before_a_crash_are_kept(runner, tmp_path):
    stages = stages_with_gpu_bench(runner, tmp_path, "echo result - bandwidth 3e12; exit 1")
    stages.kernels()
    assert "Copy bandwidth 3,000 GB/s" in Report(stages.plan, stages.results).text()
    assert all(outcome.problem for outcome in runner.outcomes)


@pytest.mark.parametrize(
    ("option", "digests", "variants", "failures"),
    [
        ("cublaslt", (7, 8), ["cublaslt"], 1),
        ("int4", (7, 8), ["int4"], 1),
        ("enforce_eager", (8, 8), ["eager", "2-gpus-eager"], 2),
        ("deterministic", (7, 8), ["free"], 0),
        ("tensor_parallel_size", (8, 8), [], 0),
        ("tensor_parallel_size", (7, 8), ["2-gpus", "2-gpus-eager"], 2),
    ],
)
def test_a_changed_bit_fails_unless_determinism_is_off(runner, tmp_path, option, digests, variants, failures):
    script = f"grep -q {option} $2 && set -- {digests[0]} {digests[1]} || set -- 7 7"
    stages = stages_with_gpu_bench(runner, tmp_path, script + "\nprintf 'result s digest %s\\n' $@")
    stages.identity()
    assert [name for name, verdict in stages.results.identity.items() if verdict != "identical"] == variants
    assert sum(bool(outcome.problem) for outcome in runner.outcomes) == failures


def test_the_tables_turn_times_into_the_targets_units():
    plan = full_plan()
    results = Results()
    results.values["copy", "llama-3-8b", "-", "bandwidth"] = 2**41
    results.values["mma", "llama-2-7b", str(plan.decode), "attention"] = 2**-9  # For 2 GiB of K and V.
    results.values["wgmma", "llama-3-8b", str(Step(2, 8192, 8192)), "attention"] = 2e-3  # For 2^40 FLOPs.
    results.values["flash", "llama-2-7b", str(Step(1, 512, 512)), "attention"] = 20e-6
    results.rates["default", plan.saturated] = (128_000 / 3, 127_000 / 5)  # 3 ms and 5 ms for a request.
    results.rates["free", plan.saturated] = (128_000 / 3, 127_000 / 3)
    for name, elements in plan.gqa.weights.items():
        results.values["quire", "llama-3-8b", "1x1x1", name] = 2 * elements / 2**41
        results.values["int4", "llama-3-8b", "1x1x1", name] = 0.625 * elements / 2**41
    text = re.sub(" +", " ", Report(plan, results).text())
    assert "MHA decode 64 x 2048, % of copy bandwidth >= 90 50 - - - -\n" in text
    assert "GQA prefill 2 x 8192, TFLOP/s >= 550, flash - 550 - - -\n" in text
    assert "all layers, 512 tokens, ms <= 0.7 - - - 0.64 -\n" in text
    assert "output tokens/s >= 17,000 16,000 21,333 - - - - - -\n slower than free, % < 10 25 0 - " in text
    assert "layer x 1 - - - 62 3.2 90\n" in text
