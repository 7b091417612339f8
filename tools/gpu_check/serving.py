"""Starts a server and puts workloads on it through HTTP. It is a process of its own, to have a time limit.

usage: python3 -m gpu_check.serving QUIRE CONFIG WORKLOAD...
"""

import dataclasses
import math
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from cpu_bench.command import run_tool
from cpu_bench.load import Timing, Workload, parse_workloads, run_workload
from cpu_bench.server import Server, serve

# One interpreter cannot be trusted to read all that a GPU streams.
CLIENTS_PER_PROCESS = 64

_server: Server  # In a client process. It comes by the fork, as it cannot be pickled.


def _adopt(server: Server) -> None:
    global _server
    _server = server


def _run_share(share: Workload, seed: int) -> tuple[Timing, float]:
    """With the time of its end, on a clock that all processes share."""
    return run_workload(_server, share, seed), time.monotonic()


def shares_of(workload: Workload) -> list[Workload]:
    count = math.ceil(workload.clients / CLIENTS_PER_PROCESS)
    return [
        dataclasses.replace(workload, clients=(workload.clients + index) // count) for index in range(count)
    ]


def measure(server: Server, workload: Workload, seed: int) -> dict[str, float]:
    shares = shares_of(workload)
    seeds = range(seed * len(shares), (seed + 1) * len(shares))
    with ProcessPoolExecutor(len(shares), multiprocessing.get_context("fork"), _adopt, (server,)) as pool:
        runs = list(pool.map(_run_share, shares, seeds))
    seconds = max(end for _, end in runs) - min(end - timing.seconds for timing, end in runs)
    return {
        "rate": workload.requests * workload.output_tokens / seconds,
        "ttft": median(timing.first_token_seconds for timing, _ in runs),
        "inter_token": median(timing.later_token_seconds for timing, _ in runs),
    }


def main() -> None:
    quire, config, *names = sys.argv[1:]
    for variable in ("QUIRE_API_KEYS", "VLLM_API_KEY"):  # The clients send no key.
        os.environ.pop(variable, None)
    with serve([quire, "serve", "--config", config]) as server:
        for name in names:
            (workload,) = parse_workloads(name)
            measure(server, dataclasses.replace(workload, rounds=1), seed=0)  # The driver loads kernels late.
            for figure, value in measure(server, workload, seed=1).items():
                print("result", name, figure, value, flush=True)


if __name__ == "__main__":
    run_tool("gpu-check", main)
