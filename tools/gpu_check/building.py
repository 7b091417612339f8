"""Gets from a bare checkout to built programs, without a network if the libraries were packed."""

import json
import math
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from .programs import GpuTest, Programs
from .runner import ROOT, Job, Outcome, Runner

DEPS = ROOT / ".deps"
PACK = ROOT / ".deps-pack.tar.gz"

PACKED = [
    "installed.pins",
    "bin/cmake",
    "bin/ctest",
    "bin/ninja",
    "include",
    "lib",
    "share/cmake*",
    "share/rapidcheck",
]
UNUSED = ["libprotoc*", "libprotobuf.so*", "libupb*", "include/google", "include/upb*", "share/cmake*/Help"]


def pack() -> None:
    subprocess.run([ROOT / "tools/setup"], check=True)
    members = [path.relative_to(DEPS) for pattern in PACKED for path in sorted(DEPS.glob(pattern))]
    excluded = [f"--exclude={pattern}" for pattern in UNUSED]
    subprocess.run(["tar", "-czf", PACK, *excluded, "-C", DEPS, *members], check=True)
    print(f"Wrote {PACK.name} ({PACK.stat().st_size / 2**20:.0f} MiB). Copy it with the working tree.")


def list_cuda_tests(runner: Runner, folder: Path) -> list[GpuTest]:
    """CTest only lists them, so that each can also run under a sanitizer, or on another machine."""
    command = [DEPS / "bin/ctest", "--test-dir", folder, "-L", "cuda", "--show-only=json-v1"]
    listing = runner.run(Job("list the CUDA tests", command, 10))
    tests = [] if listing.problem else json.loads(listing.output[listing.output.index("{") :])["tests"]
    if not tests:
        runner.record(Outcome("CUDA tests", "none was found"))

    def read(test: dict[str, Any]) -> GpuTest:
        properties = {entry["name"]: entry["value"] for entry in test["properties"]}
        command = test.get("command", ["a program that was not built"])
        env = dict(setting.split("=", 1) for setting in properties.get("ENVIRONMENT", []))
        of_kernels = Path(command[0]).is_relative_to(folder / "tests/kernels")
        labels = properties["LABELS"]
        return GpuTest(test["name"], command, env, "hopper" in labels, of_kernels, "ada" in labels)

    return [read(test) for test in tests]


def programs_in(runner: Runner, folder: Path) -> Programs:
    return Programs(folder / "quire", folder / "gpu_bench", list_cuda_tests(runner, folder), build=folder)


def build(runner: Runner, folder: Path, capability: str | None) -> Programs | None:
    """The build goes on past a file that fails, so some of the programs may be missing.

    A new folder is configured for the GPU's own compute capability alone, which halves nvcc's work. With
    none, the programs are for another machine, and get the archive's machine code.
    """
    if PACK.exists() and not (DEPS / "installed.pins").exists():
        DEPS.mkdir(exist_ok=True)
        runner.run(Job("unpack the libraries", ["tar", "-xzf", PACK, "--no-same-owner", "-C", DEPS], 60))
    runner.run(Job("set up the libraries", [ROOT / "tools/setup"], 600))

    env = {"PATH": f"{DEPS / 'bin'}:{os.environ['PATH']}"}
    configure = [DEPS / "bin/cmake", "--preset", "test", "-B", folder, "-DQUIRE_CUDA=ON"]
    if not (folder / "CMakeCache.txt").exists():
        configure.append(f"-DCMAKE_CUDA_ARCHITECTURES={capability}" if capability else "-DQUIRE_BLACKWELL=ON")
        # pkg-config's files name the folder that the libraries were packed from.
        configure.append("-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON")
    if runner.run(Job("configure", configure, 90, env)).problem:
        return None
    tests = {
        re.sub("_(cuda|ada|hopper)$", "", test.name) + "_test" for test in list_cuda_tests(runner, folder)
    }
    targets = ["quire", "gpu_bench", "cuda_fault" if capability else "quire_shared", *sorted(tests)]
    runner.run(Job("build", [DEPS / "bin/ninja", "-C", folder, "-k", 0, *targets], math.inf, env))
    return programs_in(runner, folder)
