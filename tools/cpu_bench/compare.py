"""Runs Quire and its peers in turn on the same model, threads and requests, and reports all saved runs."""

import argparse
import dataclasses
import itertools
import json
import random
import shlex
from pathlib import Path

from .chart import chart
from .command import (
    NO_SPECULATION,
    Failure,
    Precision,
    add_engine_options,
    append_record,
    existing_file,
    flags,
    peer_files,
    positive,
    progress,
    read_records,
    run_tool,
)
from .limits import Limits
from .load import WORKLOADS, Workload, launch_seconds, parse_workloads, run_workload
from .peers import DEFAULT_FLAGS, Peer, fitted_to, make_peer
from .report import report
from .runs import IK_LLAMA, LLAMA, QUIRE, Run, Setup, at_peers_best, pair_up, run_from_json
from .server import output_of, serve

METADATA_BYTES = 16 << 20  # The most that a GGUF file is expected to hold beside its weights.


def parse_arguments() -> argparse.Namespace:
    epilog = "For an embedding model, see tools/compare --embeddings --help."
    parser = argparse.ArgumentParser(prog="tools/compare", description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("results", type=Path, help="the file that each run is added to; give it alone to only report")
    add("--llama-server", type=existing_file, metavar="PROGRAM", help=f"the server of {LLAMA}")
    add("--ik-llama-server", type=existing_file, metavar="PROGRAM", help=f"the server of {IK_LLAMA}")
    add_engine_options(parser)
    add(
        "--workloads",
        nargs="+",
        type=parse_workloads,
        default=[list(WORKLOADS.values())],
        metavar="WORKLOAD",
        help=f"of {', '.join(WORKLOADS)} (the default), or CLIENTS[,CLIENTS...]xROUNDS:[SHARED+]IN/OUT",
    )
    add("--pairs", type=positive, default=3, metavar="N", help="turns of the engines to add (default 3)")
    add("--one-launch", action="store_true", help="launch Quire once a turn, instead of for each workload")
    add(
        "--quire-flags",
        type=flags,
        default="",
        metavar="FLAGS",
        help="as --quire-flags='--load-format dummy'",
    )
    for option, peer in [("--peer-flags", LLAMA), ("--ik-flags", IK_LLAMA)]:
        add(
            option,
            type=flags,
            action="append",
            metavar="FLAGS",
            help=f"for {peer}; give it several times to try each once and keep the best "
            f"(default {' and '.join(map(repr, DEFAULT_FLAGS[peer]))})",
        )
    add("--svg", type=Path, metavar="FILE", help="also draw the saved sweep of clients")
    arguments = parser.parse_args()
    program = arguments.llama_server or arguments.ik_llama_server
    arguments.files = peer_files(arguments, program)
    if bool(program) != bool(arguments.files):
        parser.error("a GGUF file, such as --f16, and --llama-server or --ik-llama-server need each other")
    if arguments.peer_flags and not arguments.llama_server:
        parser.error("--peer-flags needs --llama-server")
    if arguments.ik_flags and not arguments.ik_llama_server:
        parser.error("--ik-flags needs --ik-llama-server")
    return arguments


@dataclasses.dataclass
class Launch:
    command: list[str | Path]
    workloads: list[Workload]
    engine: str
    peer_version: str = ""
    peer_flags: str = ""


@dataclasses.dataclass
class Turn:
    """Every engine takes the same prompts."""

    arguments: argparse.Namespace
    runs: list[Run]  # The saved ones, then the new.
    limits: Limits
    precision: Precision
    seed: int

    @property
    def setup(self) -> Setup:
        return Setup(self.arguments.model, self.limits.threads, self.arguments.quire_flags)

    def earlier_runs(self, workload: Workload) -> list[Run]:
        case = self.setup, self.precision, workload
        return [run for run in self.runs if (run.setup, run.precision, run.workload) == case]

    def peer_launches(self, peer: Peer, workload: Workload) -> list[Launch]:
        """One for each of its untried flags, or else one with its best."""
        candidates = [fitted_to(workload, each) for each in peer.candidates]
        earlier = [
            pair
            for pair in pair_up(self.earlier_runs(workload))
            if pair.peer.engine == peer.name and pair.peer.peer_flags in candidates
        ]
        untried = [each for each in candidates if all(pair.peer.peer_flags != each for pair in earlier)]
        gguf = self.arguments.files[self.precision]
        return [
            Launch(peer.command(gguf, self.limits.threads, each), [workload], peer.name, peer.version, each)
            for each in untried or [at_peers_best(earlier)[0].peer.peer_flags]
        ]

    def take(self, peers: list[Peer], workloads: list[Workload]) -> None:
        """Quire is launched once. A peer is launched for each workload, since spare slots slow it."""
        command = [*quire_command(self.arguments, "serve"), "--quantization", self.precision.quantization]
        engines = [[Launch(command, workloads, QUIRE)]]
        for peer in peers:
            engines.append([launch for each in workloads for launch in self.peer_launches(peer, each)])
        # The order rotates, so that a drift in the machine's speed favours no engine.
        first = len({pair.quire.seed for pair in pair_up(self.earlier_runs(workloads[0]))}) % len(engines)
        for launch in itertools.chain(*engines[first:], *engines[:first]):
            self.run(launch)

    def run(self, launch: Launch) -> None:
        with serve(launch.command) as server:
            seconds = launch_seconds(server)
            for count, workload in enumerate(launch.workloads, 1):
                timing = run_workload(server, workload, self.seed)
                self.keep(
                    Run(
                        self.setup,
                        self.precision,
                        self.seed,
                        launch.engine,
                        launch.peer_version,
                        launch.peer_flags,
                        launch.workloads[:count],
                        timing,
                        seconds,
                        server.peak_memory_bytes(),
                        self.limits,
                    )
                )

    def keep(self, run: Run) -> None:
        self.runs.append(run)
        append_record(self.arguments.results, run)
        engine = f"{run.engine} {run.peer_flags}".strip()
        progress(
            f"{run.precision.name}, {run.workload}, {engine}: "
            f"{run.tokens_per_second:.1f} tokens/s in {run.timing.seconds:.1f} s"
        )


def quire_command(arguments: argparse.Namespace, action: str) -> list[str | Path]:
    threads = ["--threads", str(arguments.threads)] if arguments.threads else []
    return [
        arguments.quire,
        action,
        arguments.model,
        "--device",
        "cpu",
        *threads,
        *NO_SPECULATION,
        *shlex.split(arguments.quire_flags),
    ]


def measure_limits(arguments: argparse.Namespace) -> Limits:
    return Limits(**json.loads(output_of([*quire_command(arguments, "bench"), "--limits"])))


def check_files(arguments: argparse.Namespace, limits: Limits) -> None:
    for precision, gguf in arguments.files.items():
        size, expected = gguf.stat().st_size, limits.weight_bytes[precision.quantization]
        if not 0.8 * expected < size < 1.25 * expected + METADATA_BYTES:
            raise Failure(
                f"{gguf} has {size:,} bytes, but {arguments.model} as {precision.peer_name} "
                f"would have about {expected:,}"
            )


def measure(arguments: argparse.Namespace, runs: list[Run]) -> None:
    arguments.results.touch()  # If it cannot be written, say so before the first run.
    options = [
        (LLAMA, arguments.llama_server, arguments.peer_flags),
        (IK_LLAMA, arguments.ik_llama_server, arguments.ik_flags),
    ]
    peers = [make_peer(name, program, candidates) for name, program, candidates in options if program]
    workloads = list(dict.fromkeys(workload for some in arguments.workloads for workload in some))
    launches = [workloads] if arguments.one_launch else [[workload] for workload in workloads]
    for _, precision, served in itertools.product(range(arguments.pairs), arguments.files, launches):
        limits = measure_limits(arguments)
        check_files(arguments, limits)
        Turn(arguments, runs, limits, precision, random.getrandbits(48)).take(peers, served)


def main() -> None:
    arguments = parse_arguments()
    runs = read_records(arguments.results, run_from_json)
    if arguments.files:
        measure(arguments, runs)
    if not pair_up(runs):
        raise Failure(
            f"{arguments.results} holds no pair of runs: give a peer's server and a GGUF file to make some"
        )
    print(report(runs))
    if arguments.svg:
        arguments.svg.write_text(chart(runs), encoding="utf-8")


if __name__ == "__main__":
    run_tool("compare", main)
