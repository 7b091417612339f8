"""Runs Quire and llama-server in turn on the same model, threads and requests, and reports all saved runs."""

import argparse
import dataclasses
import itertools
import json
import math
import random
import shlex
from pathlib import Path

from .chart import chart
from .command import (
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
from .load import (
    WARM_UP_OUTPUT_TOKENS,
    WARM_UP_PROMPT_TOKENS,
    WORKLOADS,
    Workload,
    launch_seconds,
    parse_workloads,
    run_workload,
)
from .report import report
from .runs import PEER, QUIRE, Run, Setup, at_peers_best, pair_up, run_from_json
from .server import output_of, serve

USUAL_PEER_FLAGS = "-fa on"
METADATA_BYTES = 16 << 20  # The most that a GGUF file is expected to hold beside its weights.


def parse_arguments() -> argparse.Namespace:
    epilog = "For an embedding model, see tools/compare --embeddings --help."
    parser = argparse.ArgumentParser(prog="tools/compare", description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("results", type=Path, help="the file that each run is added to; give it alone to only report")
    add("--llama-server", type=existing_file, metavar="PROGRAM", help="the peer")
    add_engine_options(parser)
    add(
        "--workloads",
        nargs="+",
        type=parse_workloads,
        default=[list(WORKLOADS.values())],
        metavar="WORKLOAD",
        help=f"of {', '.join(WORKLOADS)} (the default), or CLIENTS[,CLIENTS...]xROUNDS:[SHARED+]IN/OUT",
    )
    add("--pairs", type=positive, default=3, metavar="N", help="turns of both engines to add (default 3)")
    add("--one-launch", action="store_true", help="launch once a turn, instead of for each workload")
    add(
        "--quire-flags",
        type=flags,
        default="",
        metavar="FLAGS",
        help="as --quire-flags='--load-format dummy'",
    )
    add(
        "--peer-flags",
        type=flags,
        action="append",
        metavar="FLAGS",
        help=f"default '{USUAL_PEER_FLAGS}'; give it several times to try each once and keep the best",
    )
    add("--svg", type=Path, metavar="FILE", help="also draw the saved sweep of clients")
    arguments = parser.parse_args()
    if bool(arguments.llama_server) != bool(peer_files(arguments, arguments.llama_server)):
        parser.error("--llama-server and a GGUF file, such as --f16, need each other")
    return arguments


def sized_for(workloads: list[Workload], peer_flags: str) -> list[str]:
    """The flags, with a slot for each client and room for its tokens, unless they say otherwise."""
    given = shlex.split(peer_flags)
    if {"-np", "--parallel", "-c", "--ctx-size"} & set(given):
        return given
    slots = max(workload.clients for workload in workloads)
    tokens = (
        max(workload.context_tokens for workload in workloads) + WARM_UP_PROMPT_TOKENS + WARM_UP_OUTPUT_TOKENS
    )
    return ["-np", str(slots), "-c", str(slots * math.ceil(tokens / 256) * 256), *given]  # It pads to 256.


@dataclasses.dataclass
class Comparison:
    arguments: argparse.Namespace
    runs: list[Run]  # The saved ones, then the new.
    limits: Limits

    @property
    def setup(self) -> Setup:
        return Setup(self.arguments.model, self.limits.threads, self.arguments.quire_flags)

    def check_file(self, precision: Precision, gguf: Path) -> None:
        size, expected = gguf.stat().st_size, self.limits.weight_bytes[precision.quantization]
        if not 0.8 * expected < size < 1.25 * expected + METADATA_BYTES:
            raise Failure(
                f"{gguf} has {size:,} bytes, but {self.arguments.model} as {precision.peer_name} "
                f"would have about {expected:,}"
            )

    def command(
        self, engine: str, precision: Precision, workloads: list[Workload], peer_flags: str
    ) -> list[str | Path]:
        if engine == QUIRE:
            return [*quire_command(self.arguments, "serve"), "--quantization", precision.quantization]
        threads = str(self.limits.threads)
        gguf = peer_files(self.arguments, self.arguments.llama_server)[precision]
        common = ["-m", str(gguf), "-t", threads, "-tb", threads, "-ngl", "0"]
        return [self.arguments.llama_server, *common, *sized_for(workloads, peer_flags)]

    def take_turn(self, precision: Precision, workloads: list[Workload]) -> None:
        """Runs the workloads once on Quire, and on the peer with its untried flags or else its best."""
        candidates = self.arguments.peer_flags or [USUAL_PEER_FLAGS]
        alike = [run for run in self.runs if (run.setup, run.precision) == (self.setup, precision)]
        earlier = [
            pair
            for pair in pair_up(alike)
            if pair.peer.workload in workloads and pair.peer.peer_flags in candidates
        ]
        untried = [each for each in candidates if all(pair.peer.peer_flags != each for pair in earlier)]
        launches = [
            (QUIRE, ""),
            *((PEER, each) for each in untried or [at_peers_best(earlier)[0].peer.peer_flags]),
        ]
        # The engines take turns to go first, so that a drift in the machine's speed favours neither.
        if len({pair.quire.seed for pair in earlier}) % 2:
            launches.reverse()

        self.limits = measure_limits(self.arguments)
        seed = random.getrandbits(48)
        for engine, peer_flags in launches:
            with serve(self.command(engine, precision, workloads, peer_flags)) as server:
                launch = launch_seconds(server)
                for count, workload in enumerate(workloads, 1):
                    timing = run_workload(server, workload, seed)
                    served, memory = workloads[:count], server.peak_memory_bytes()
                    self.keep(
                        Run(
                            self.setup,
                            precision,
                            seed,
                            engine,
                            peer_flags,
                            served,
                            timing,
                            launch,
                            memory,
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
        *shlex.split(arguments.quire_flags),
    ]


def measure_limits(arguments: argparse.Namespace) -> Limits:
    return Limits(**json.loads(output_of([*quire_command(arguments, "bench"), "--limits"])))


def measure(arguments: argparse.Namespace, runs: list[Run]) -> None:
    arguments.results.touch()  # If it cannot be written, say so before the first run.
    comparison = Comparison(arguments, runs, measure_limits(arguments))
    for precision, gguf in peer_files(arguments, arguments.llama_server).items():
        comparison.check_file(precision, gguf)
    workloads = list(dict.fromkeys(workload for some in arguments.workloads for workload in some))
    launches = [workloads] if arguments.one_launch else [[workload] for workload in workloads]
    for _, precision, served in itertools.product(
        range(arguments.pairs), peer_files(arguments, arguments.llama_server), launches
    ):
        comparison.take_turn(precision, served)


def main() -> None:
    arguments = parse_arguments()
    runs = read_records(arguments.results, run_from_json)
    if arguments.llama_server:
        measure(arguments, runs)
    if not pair_up(runs):
        raise Failure(
            f"{arguments.results} holds no pair of runs: give --llama-server and a GGUF file to make some"
        )
    print(report(runs))
    if arguments.svg:
        arguments.svg.write_text(chart(runs), encoding="utf-8")


if __name__ == "__main__":
    run_tool("compare", main)
