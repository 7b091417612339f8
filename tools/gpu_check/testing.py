"""Runs the CUDA tests."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

from .programs import GpuTest, Programs
from .runner import ROOT, Job, Outcome, Runner

GTEST_SECONDS = 60
SLOW_SECONDS = 75  # For a sanitizer or pytest.
SANITIZERS = ("memcheck", "racecheck", "synccheck")
REHEARSED = {"cuda_kernels": "*Norm*", "cuda_module": "*Memory*"}  # A simulator takes minutes over them all.


def run_tests(runner: Runner, programs: Programs, *, hopper: bool, ada: bool, small: bool) -> None:
    tests = [test for test in programs.tests if not small or test.name in REHEARSED]
    if not hopper:
        tests = [test for test in tests if not test.needs_hopper]
        runner.notes.append("The GPU is not a Hopper, so wgmma was left out.")
    if not hopper and not ada:
        tests = [test for test in tests if not test.needs_fp8]
    jobs = [gtest_job(test, programs, small) for test in tests]
    for job in jobs:  # One at a time, since some measure the GPU's free memory.
        outcome = runner.run(job)
        if not outcome.problem and re.search(r"\[  SKIPPED \]|\[  PASSED  \] 0 ", outcome.output):
            runner.record(Outcome(job.name, "it skipped tests, or has none", outcome.output))

    of_kernels = [job for test, job in zip(tests, jobs, strict=True) if test.of_kernels]
    has_toolkit = programs.build is not None and not small
    in_python = pytest_jobs(runner, programs, small)
    runner.run_together([*sanitizer_jobs(runner, of_kernels, required=has_toolkit), *in_python])


def gtest_job(test: GpuTest, programs: Programs, small: bool) -> Job:
    sample = [f"--gtest_filter={REHEARSED[test.name]}"] if small else []
    kernels = "wgmma" if test.needs_hopper else "default"
    return Job(
        f"test {test.name}", [*test.command, *sample], GTEST_SECONDS, {**programs.env, **test.env}, kernels
    )


def sanitizer_jobs(runner: Runner, tests: list[Job], *, required: bool) -> list[Job]:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program and not required:
        runner.notes.append("compute-sanitizer is not installed, and did not run.")
        return []
    if not program or not tests:
        runner.record(
            Outcome("compute-sanitizer", "no kernel's test was built" if program else "not installed")
        )
        return []
    # A test may provoke an error from the runtime on purpose.
    options = ["--error-exitcode", 1, "--report-api-errors", "no", "--print-limit", 20]
    return [
        Job(
            f"{job.name} under {tool}",
            [program, "--tool", tool, *options, *job.command],
            SLOW_SECONDS,
            job.env,
        )
        for job in tests
        for tool in SANITIZERS
    ]


def pytest_jobs(runner: Runner, programs: Programs, small: bool) -> list[Job]:
    if not programs.build:
        runner.notes.append("The Python tests need the source tree, and did not run.")
        return []
    python = ROOT / ".deps-test/bin/python"
    if not python.exists():
        python = Path(sys.executable)
        if not all(map(importlib.util.find_spec, ["pytest", "httpx", "torch", "transformers"])):
            runner.notes.append(
                "The Python tests need pytest, httpx, torch and transformers, and did not run."
            )
            return []
    # Other files need more packages, and the trained model is a download.
    files = [ROOT / f"tests/e2e/test_{name}.py" for name in ("accuracy", "cuda_error", "faulty_checkpoints")]
    command = [
        python,
        "-m",
        "pytest",
        "-m",
        "cuda",
        "-k",
        "test_bench" if small else "not trained_model",
        *files,
    ]
    return [Job("pytest", command, SLOW_SECONDS, {**programs.env, "QUIRE_BUILD_DIR": str(programs.build)})]
