"""What a rehearsal of tools/gpu-check cannot show: jobs that go wrong, and the arithmetic of the tables."""

import io
import json
import re
import subprocess
import time

import pytest
from cpu_bench.load import Workload
from gpu_check.building import DEPS, programs_in
from gpu_check.plan import SHAPES, Step, full_plan, small_plan
from gpu_check.programs import Programs, export_programs, find_programs
from gpu_check.report import Report, summary
from gpu_check.runner import Job, Runner
from gpu_check.serving import shares_of
from gpu_check.stages import Results, Stages
from serving import QUIRE, ROOT


@pytest.fixture
def runner():
    return Runner(time.monotonic() + 600, io.StringIO())


def shell(name, script, limit=60):
    return Job(name, ["sh", "-c", script], limit)


def stages_with_gpu_bench(runner, folder, script):
    program = folder / "gpu_bench"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return Stages(small_plan(), runner, Programs(folder / "quire", program), folder, hopper=True, gpus=2)


def text_of(plan, results):
    return re.sub(" +", " ", Report(plan, results, hopper=True).text()) + "\n"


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
    stages = stages_with_gpu_bench(runner, tmp_path, "echo result 1x1x1 qkv 3e-6; exit 1")
    stages.kernels()
    assert "qkv x 1 3 3 3 3 0 " in text_of(stages.plan, stages.results)
    assert all(outcome.problem for outcome in runner.outcomes)


def test_a_dropped_fast_path_and_unfinished_tuning_are_noted_once(runner, tmp_path):
    log = [
        "[2026-01-01 00:00:00.000] [warning] Not using wgmma",
        "2026-01-01 00:00:00 warning: Not using wgmma",
        "2026-01-01 00:00:00 info: Loaded in 1 s",
        "2026-01-01 00:00:00 info: 3 of 40 are left for the next start",
        "2026-01-01 00:00:00 warning: Not tuning",
    ]
    stages_with_gpu_bench(runner, tmp_path, "\n".join(f"echo '{line}'" for line in log)).kernels()
    assert [note.removeprefix("gemms at llama-3-8b's shape, tuned: ") for note in runner.notes] == [
        "Not using wgmma",
        "tuning ran out of time: 3 of 40 are left for the next start",
        "Not tuning",
    ]


@pytest.mark.parametrize(
    ("option", "digests", "variants", "failures"),
    [
        ("cublaslt", (7, 8), ["cublaslt"], 1),
        ("cublaslt", (8, 8), ["cublaslt"], 1),
        ("'kernel_tuning_seconds.: 0,'", (8, 8), ["portable"], 1),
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


@pytest.mark.parametrize(("digest", "verdict"), [(7, "identical"), (8, "differs at 5")])
def test_an_encoder_is_timed_and_its_bits_are_compared(runner, tmp_path, digest, verdict):
    script = f"printf 'result %s\\n' '1x8x20 digest 7' '5x8x20 digest {digest}' '5x8x20 embed 0.002'"
    stages = stages_with_gpu_bench(runner, tmp_path, script)
    stages.encoder()
    assert f"5 passage(s) 2 2,500 {verdict}\n" in text_of(stages.plan, stages.results)
    assert bool(runner.failures) == (digest != 7)


def test_adapters_are_timed_against_the_model_without_slots(runner, tmp_path):
    script = "printf 'result 3x1x2 %s\\n' 'plain 0.005' 'idle 0.00525' 'adapted 0.006'"
    stages = stages_with_gpu_bench(runner, tmp_path, script)
    stages.lora()
    text = text_of(stages.plan, stages.results)
    assert "decode 3 x 2 5 5 20\n" in text
    assert "Eight adapters, decode 3 x 2, % slower <= 15 20 MISSED\n" in text


def test_the_tables_turn_times_into_the_targets_units():
    plan = full_plan()
    results = Results(bandwidth=2**41)
    results.values["mma", "llama-2-7b", str(plan.decode), "attention"] = 2**-9  # For 2 GiB of K and V.
    results.values["wgmma", "llama-3-8b", str(plan.decode), "attention"] = 2**-12 / 0.96  # For 512 MiB.
    results.values["wgmma", "llama-3-8b", str(Step(2, 8192, 8192)), "attention"] = 2e-3  # For 2^40 FLOPs.
    results.values["http", "llama-3-8b", "512x3:128/128", "rate"] = 18_500
    results.rates["default", plan.saturated] = (128_000 / 3, 127_000 / 5)  # 3 ms and 5 ms for a request.
    results.rates["free", plan.saturated] = (128_000 / 3, 127_000 / 3)
    results.rates["int4", plan.one_stream(plan.gqa)] = (1, 440)
    for name, elements in plan.gqa.weights.items():
        results.values["tuned", "llama-3-8b", "1x1x1", name] = 2 * elements / 2**41
        results.values["int4", "llama-3-8b", "1x1x1", name] = 0.625 * elements / 2**41
    text = text_of(plan, results)
    assert "MHA decode 64 x 2048, % of bandwidth 50 - - - -\n" in text
    assert "output tokens/s 16,000 21,333 - - - - - - - -\n slower than free, % 25 0 - " in text
    assert "layer x 1 - 62 - - - - -\n speed-up - 3.2 - - - - -\n % of bandwidth - 90 - - - - -\n" in text
    assert "One stream in int4, tokens/s >= 450 440 MISSED\n" in text
    assert "One stream through HTTP, tokens/s >= 185 - not measured\n" in text
    assert "Saturated through HTTP, output tokens/s >= 18,000 18,500 met\n" in text
    assert "Attention, prefill 2 x 8192, TFLOP/s >= 630 550 MISSED\n" in text
    assert "Attention, decode 64 x 2048, % of bandwidth >= 95 96 met\n" in text


def test_the_gemms_target_is_for_the_worst_and_needs_them_all():
    plan = full_plan()
    assert (plan.gemms[0].rows, plan.gemms[-1].rows) == (1, 8192)
    results = Results()
    for step in plan.gemms:
        for name in [*plan.gqa.weights, "head"]:
            results.values["tuned", "llama-3-8b", str(step), name] = 1.02
            results.values["free", "llama-3-8b", str(step), name] = 1
    assert "% slower than free <= 5 2 met\n" in text_of(plan, results)
    results.values["tuned", "llama-3-8b", "256x1x1", "down"] = 1.3
    assert "Worst GEMM (down x 256), % slower than free <= 5 30 MISSED\n" in text_of(plan, results)
    del results.values["free", "llama-3-8b", "8x1024x1024", "out"]
    assert "Worst GEMM (out x 8192), % slower than free <= 5 - not measured\n" in text_of(plan, results)


@pytest.mark.parametrize("name", SHAPES)
def test_the_shapes_are_those_of_the_models(name):
    config = json.loads((ROOT / "models" / name / "config.json").read_text())
    assert SHAPES[name].items() <= config.items()


@pytest.mark.parametrize(("clients", "shares"), [(1, [1]), (130, [43, 43, 44]), (512, [64] * 8)])
def test_every_client_gets_a_process(clients, shares):
    assert shares_of(Workload(clients, 3, 0, 8, 8)) == [Workload(each, 3, 0, 8, 8) for each in shares]


def gpu_check(prefix, *arguments, status=0):
    """Runs the copy of the script in `prefix`, from there."""
    command = [prefix / "tools/gpu-check", *map(str, arguments)]
    result = subprocess.run(command, cwd=prefix, capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stdout + result.stderr
    return re.sub(" +", " ", result.stdout + result.stderr)


def test_a_wrong_folder_is_refused_before_any_work(tmp_path):
    assert "has no bin/quire" in gpu_check(ROOT, "--programs", tmp_path, status=1)
    (tmp_path / "kept").touch()
    assert "not an empty folder" in gpu_check(ROOT, "--export", tmp_path, status=1)


@pytest.mark.cuda
def test_exported_programs_need_no_source_tree(runner, tmp_path):
    export_programs(programs_in(runner, QUIRE.parent), DEPS, tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    programs = find_programs(prefix)
    for program in {programs.gpu_bench, *(test.command[0] for test in programs.tests)}:
        loaded = runner.run(Job("ldd", ["ldd", program], 60, programs.env)).output
        assert str(prefix) in loaded and "/.deps/" not in loaded and "not found" not in loaded

    text = gpu_check(prefix, "--programs", ".", "--small", "--only", "tests", "http")
    assert "test cuda_module: ok" in text
    assert re.search(r"^Saturated through HTTP, output tokens/s >= 18,000 \d", text, re.M)
    assert (prefix / "report.txt").exists()

    programs.gpu_bench.unlink()  # As in an installation.
    text = gpu_check(prefix, "--programs", ".", "--small", "--only", "kernels", status=1)
    assert "FAILED kernels: an installation lacks their programs" in text
