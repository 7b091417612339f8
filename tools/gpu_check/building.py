"""Gets from a bare checkout to built programs, without a network if the libraries were packed."""

import json
import math
import os
import re
import subprocess
from pathlib import Path
from typing import Any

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


def list_cuda_tests(runner: Runner, folder: Path) -> list[dict[str, Any]]:
    """As CTest describes them. A test has no "command" until it is built."""
    command = [DEPS / "bin/ctest", "--test-dir", folder, "-L", "cuda", "--show-only=json-v1"]
    listing = runner.run(Job("list the CUDA tests", command, 10))
    tests = [] if listing.problem else json.loads(listing.output[listing.output.index("{") :])["tests"]
    if not tests:
        runner.record(Outcome("CUDA tests", "none was found"))
    return tests


def build(runner: Runner, folder: Path, capability: str) -> bool:
    """Returns whether there may be programs to run: the build goes on past a file that fails.

    A new folder is configured for the GPU's own compute capability alone, which halves nvcc's work.
    """
    if PACK.exists() and not (DEPS / "installed.pins").exists():
        DEPS.mkdir(exist_ok=True)
        runner.run(Job("unpack the libraries", ["tar", "-xzf", PACK, "--no-same-owner", "-C", DEPS], 60))
    runner.run(Job("set up the libraries", [ROOT / "tools/setup"], 600))

    env = {"PATH": f"{DEPS / 'bin'}:{os.environ['PATH']}"}
    configure = [DEPS / "bin/cmake", "--preset", "test", "-B", folder, "-DQUIRE_CUDA=ON"]
    if not (folder / "CMakeCache.txt").exists():
        configure.append(f"-DCMAKE_CUDA_ARCHITECTURES={capability}")
        # pkg-config's files name the folder that the libraries were packed from.
        configure.append("-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON")
    if runner.run(Job("configure", configure, 90, env)).problem:
        return False
    tests = {
        re.sub("_(cuda|hopper)$", "", test["name"]) + "_test" for test in list_cuda_tests(runner, folder)
    }
    targets = ["quire", "gpu_bench", "cuda_fault", *sorted(tests)]
    runner.run(Job("build", [DEPS / "bin/ninja", "-C", folder, "-k", 0, *targets], math.inf, env))
    return True
