"""Runs Quire, sentence-transformers and ONNX Runtime in turn on the same model, threads and texts, all in
float32, and reports all saved turns."""

import argparse
import contextlib
import os
from pathlib import Path

from ..command import ROOT, Failure, append_record, existing_file, flags, positive, read_records, run_tool
from ..compare import measure_limits, quire_command
from ..runs import Setup
from ..server import serve
from .engines import ONNX_RUNTIME, SENTENCE_TRANSFORMERS, Engine, Quire, start_peer
from .report import report
from .turns import Turn, best_setting, take_turn, turn_from_json
from .workloads import make_workloads

MODEL, ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
MAX_PASSAGES = 4096  # Quire's limit on the inputs of a request.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/compare --embeddings", description=__doc__)
    add = parser.add_argument
    add("results", type=Path, help="the file that each turn is added to")
    add("--report", action="store_true", help="only report the saved turns")
    add("--model", default=MODEL, help="an encoder that normalizes its mean or CLS (default %(default)s)")
    add("--onnx", help=f"the same model: a file, or a repository with onnx/model.onnx (default {ONNX})")
    add("--quire", type=existing_file, default=ROOT / "build/quire", help="the program (default build/quire)")
    add("--quire-flags", type=flags, default="", metavar="FLAGS", help="further flags for Quire")
    add("--threads", type=positive, metavar="N", help="and CPUs, for all engines (default Quire's choice)")
    add("--passages", type=positive, default=256, metavar="N", help="default %(default)s")
    add("--turns", type=positive, default=3, metavar="N", help="of all engines, to add (default 3)")
    arguments = parser.parse_args()
    if arguments.model != MODEL and not arguments.onnx:
        parser.error("--model needs --onnx")
    if arguments.passages > MAX_PASSAGES:
        parser.error(f"--passages is at most {MAX_PASSAGES}")
    return arguments


def measure(arguments: argparse.Namespace) -> None:
    arguments.results.touch()  # If it cannot be written, say so before the first run.
    if arguments.threads:  # Or Quire's HTTP threads, the client and the tokenizers would have further CPUs.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    flags = arguments.quire_flags
    arguments.quire_flags = f"--dtype float32 {flags}"
    limits = measure_limits(arguments)
    setup = Setup(arguments.model, limits.threads, flags)
    with contextlib.ExitStack() as stack:
        engines: list[Engine] = [
            stack.enter_context(start_peer(name, arguments.model, arguments.onnx or ONNX, limits.threads))
            for name in (SENTENCE_TRANSFORMERS, ONNX_RUNTIME)
        ]
        server = stack.enter_context(serve(quire_command(arguments, "serve")))
        workloads = make_workloads(
            arguments.passages,
            lambda text: server.ask("/tokenize", prompt=text)["count"],
            server.ask("/tokenize", prompt="a")["max_model_len"],
        )
        engines.append(Quire(server))
        for workload in workloads:
            order = [(engine, best_setting(engine, workload)) for engine in engines]
            for _ in range(arguments.turns):
                runs = take_turn(workload, order)
                append_record(arguments.results, Turn(setup, limits, workload.name, workload.tokens, runs))
                order.append(order.pop(0))  # So that a drift in the machine's speed favours no engine.
            limits = measure_limits(arguments)


def main() -> None:
    arguments = parse_arguments()
    turns = read_records(arguments.results, turn_from_json)
    if not arguments.report:
        measure(arguments)
        turns = read_records(arguments.results, turn_from_json)
    if not turns:
        raise Failure(f"{arguments.results} holds no turns")
    print(report(turns))


run_tool("compare", main)
