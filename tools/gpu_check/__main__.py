"""Builds Quire, tests its CUDA backend on this machine's GPU, and measures it against its targets."""

import argparse
import ctypes
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from .building import PACK, build, pack
from .plan import full_plan, small_plan
from .report import Report, summary
from .runner import ROOT, Outcome, Runner
from .stages import Stages

STAGES = ["tests", "identity", "kernels", "pytorch", "engine"]
REHEARSAL = "REHEARSAL at toy sizes: these times mean nothing."
RESERVE_SECONDS = 5  # To end the last job and write the report.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/gpu-check", description=__doc__)
    add = parser.add_argument
    add("--pack", action="store_true", help=f"only write {PACK.name}, for a machine without a network")
    add("--small", action="store_true", help="rehearse at toy sizes, such as on a simulated GPU")
    add("--only", nargs="+", choices=STAGES, default=STAGES, metavar="STAGE", help=f"of {', '.join(STAGES)}")
    add("--minutes", type=float, default=8, help="the limit for the whole run (default 8)")
    add("--build-dir", type=Path, default=ROOT / "build-gpu", help="made or reused (default build-gpu)")
    add("--output", type=Path, help="a folder for report.txt and log.txt (default the build folder)")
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
    for name in (name for name in STAGES if name in wanted):
        try:
            getattr(stages, name)()
        except Exception as error:  # Such as output that cannot be read. The other stages still count.
            stages.runner.record(Outcome(name, repr(error), traceback.format_exc()))


def main() -> int:
    start = time.monotonic()
    arguments = parse_arguments()
    if arguments.pack:
        pack()
        return 0

    gpu, capability, gpus = find_gpu()
    plan = small_plan() if arguments.small else full_plan()
    folder = arguments.build_dir.resolve()
    output = arguments.output or folder
    output.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (output / "log.txt").open("w") as log, tempfile.TemporaryDirectory() as scratch:
        runner = Runner(start + 60 * arguments.minutes - RESERVE_SECONDS, log)
        stages = Stages(plan, runner, folder, Path(scratch), hopper=capability == "90", gpus=gpus)
        try:
            if build(runner, folder, capability):
                run_stages(stages, arguments.only)
        except KeyboardInterrupt:
            runner.record(Outcome("gpu-check", "interrupted"))

    warning = [REHEARSAL] if plan.small else []
    title = f"{gpu} (sm{capability}), bfloat16, random weights; {time.monotonic() - start:.0f} s in all."
    text = "\n\n".join([*warning, title, Report(plan, stages.results).text(), *warning, summary(runner)])
    (output / "report.txt").write_text(text + "\n")
    print(f"\n{text}\nSee report.txt and log.txt in {output}.")
    return int(any(outcome.problem for outcome in runner.outcomes))


if __name__ == "__main__":
    sys.exit(main())
