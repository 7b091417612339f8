"""Tests Quire's CUDA backend on this machine's GPU, and measures it against its targets."""

import argparse
import ctypes
import math
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from .building import DEPS, PACK, build, pack
from .plan import full_plan, small_plan
from .programs import export_programs, find_programs
from .report import Report, summary
from .runner import ROOT, Outcome, Runner
from .stages import Results, Stages

STAGES = [
    "tests",
    "identity",
    "http",
    "kernels",
    "lora",
    "profile",
    "engine",
    "families",
    "encoder",
    "pytorch",
]
# These need programs that an installation lacks.
BEYOND_QUIRE = ["tests", "identity", "kernels", "lora", "families", "encoder"]
REHEARSAL = "REHEARSAL at toy sizes: these times mean nothing."
RESERVE_SECONDS = 5  # To end the last job and write the report.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/gpu-check", description=__doc__)
    add = parser.add_argument
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--programs", type=Path, metavar="FOLDER", help="build nothing: check an installation or an export")
    mode("--export", type=Path, metavar="FOLDER", help="only build, and put all that --programs needs there")
    mode("--pack", action="store_true", help=f"only write {PACK.name}, to build without a network")
    add("--small", action="store_true", help="rehearse at toy sizes, such as on a simulated GPU")
    add("--only", nargs="+", choices=STAGES, default=STAGES, metavar="STAGE", help=f"of {', '.join(STAGES)}")
    add("--minutes", type=float, default=15, help="the limit for the whole run (default 15)")
    add("--build-dir", type=Path, default=ROOT / "build-gpu", help="made or reused (default build-gpu)")
    add(
        "--output",
        type=Path,
        help="for report.txt and log.txt (default the build folder, or with --programs .)",
    )
    return parser.parse_args()


def find_gpu() -> tuple[str, str, int]:
    """The name and the compute capability, such as "90", of the first GPU, and the number of GPUs."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        sys.exit("gpu-check: no NVIDIA driver is installed")
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    if status := (
        driver.cuInit(0)
        or driver.cuDeviceGetCount(ctypes.byref(count))
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), 75, device)  # COMPUTE_CAPABILITY_MAJOR
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, device)  # COMPUTE_CAPABILITY_MINOR
    ):
        sys.exit(f"gpu-check: the NVIDIA driver finds no GPU (error {status})")
    return name.value.decode(), f"{major.value}{minor.value}", count.value


def run_stages(stages: Stages, wanted: list[str]) -> None:
    names = [name for name in STAGES if name in wanted]
    if not stages.programs.gpu_bench and (lacking := [name for name in names if name in BEYOND_QUIRE]):
        problem = "an installation lacks their programs: see --export"
        if wanted is STAGES:
            stages.runner.notes.append(f"Left out {', '.join(lacking)}, as {problem}.")
        else:
            stages.runner.record(Outcome(", ".join(lacking), problem))
        names = [name for name in names if name not in lacking]
    for name in ["limits", *names]:
        try:
            getattr(stages, name)()
        except Exception as error:  # Such as output that cannot be read. The other stages still count.
            stages.runner.record(Outcome(name, repr(error), traceback.format_exc()))


def export(folder: Path, prefix: Path) -> int:
    if prefix.exists() and (not prefix.is_dir() or any(prefix.iterdir())):
        sys.exit(f"gpu-check: {prefix} exists, and is not an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("w") as log:
        runner = Runner(math.inf, log)
        programs = build(runner, folder, None)
    if not programs or runner.failures:
        sys.exit(f"{summary(runner)}\nSee log.txt in {folder}.")
    export_programs(programs, DEPS, prefix)
    print(f"Copy {prefix} to the GPU's machine, and run tools/gpu-check --programs . in it.")
    return 0


def main() -> int:
    start = time.monotonic()
    arguments = parse_arguments()
    if arguments.pack:
        pack()
        return 0
    folder = arguments.build_dir.resolve()
    if arguments.export:
        return export(folder, arguments.export.resolve())
    try:
        given = find_programs(arguments.programs.resolve()) if arguments.programs else None
    except OSError as error:
        sys.exit(f"gpu-check: {error}")

    gpu, capability, gpus = find_gpu()
    plan = small_plan() if arguments.small else full_plan()
    ada, hopper, results = capability == "89", capability == "90", Results()
    output = arguments.output or (Path.cwd() if given else folder)
    output.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (output / "log.txt").open("w") as log, tempfile.TemporaryDirectory() as scratch:
        runner = Runner(start + 60 * arguments.minutes - RESERVE_SECONDS, log)
        try:
            if programs := given or build(runner, folder, capability):
                stages = Stages(plan, runner, programs, Path(scratch), hopper, gpus, results, ada)
                run_stages(stages, arguments.only)
        except KeyboardInterrupt:
            runner.record(Outcome("gpu-check", "interrupted"))

    warning = [REHEARSAL] if plan.small else []
    title = f"{gpu} (sm{capability}), bfloat16, random weights; {time.monotonic() - start:.0f} s in all."
    text = "\n\n".join(
        [*warning, title, Report(plan, results, hopper=hopper).text(), *warning, summary(runner)]
    )
    (output / "report.txt").write_text(text + "\n")
    print(f"\n{text}\nSee report.txt and log.txt in {output}.")
    return int(bool(runner.failures))


if __name__ == "__main__":
    sys.exit(main())
