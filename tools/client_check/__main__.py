"""Runs real clients against servers that it starts.

The libraries share one with a chat model, two embedders and a reranker. Each coding agent gets a scripted
model, in a network namespace of its own.
"""

import argparse
import json
import traceback
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from cpu_bench.command import ROOT, Failure, existing_file, positive, run_tool
from cpu_bench.server import HOST, serve

from . import accuracy, agents, application, harness, load, retrieval, sdks
from .library import KEY, MODELS

CHECKS = {
    "openai": sdks.OPENAI + retrieval.OPENAI,
    "anthropic": sdks.ANTHROPIC,
    "langchain-openai": sdks.LANGCHAIN + retrieval.LANGCHAIN,
    "llama-index-core": [application.index_retrieve_rerank_and_answer],
    "litellm": retrieval.LITELLM,
    "cohere": retrieval.COHERE,
    "sentence-transformers": [accuracy.same_embeddings, accuracy.same_scores],
    "lm-eval": [harness.same_scores_as_transformers],
    "guidellm": [load.guidellm_measures_chat],
}


def passes(name: str, check: Callable[[], None]) -> bool:
    try:
        check()
    except Exception:
        print("  FAILED", name, traceback.format_exc(), flush=True)
        return False
    print("  passed", name, flush=True)
    return True


def failures_of_libraries(packages: list[str], quire: Path, threads: int | None) -> int:
    command: list[str | Path] = [quire, "serve", MODELS[0], "--device", "cpu", "--dtype", "float32"]
    command += ["--max-model-len", "2048", "--api-key", KEY]
    for model in MODELS[1:]:
        command += ["--extra-model", json.dumps({"model": model, "dtype": "float32"})]
    if threads:
        command += ["--threads", str(threads)]
    failures = 0
    with serve(command) as server:
        for package in packages:
            print(package, version(package), flush=True)
            for check in CHECKS[package]:
                failures += not passes(check.__name__, partial(check, f"http://{HOST}:{server.port}"))
                server.wait_until_healthy()  # If it has crashed, this ends the run with its log.
    return failures


def failures_of_agent(package: str, quire: Path) -> int:
    print(package, version(package), flush=True)
    return sum(
        not passes(check.__name__, partial(agents.run_without_network, check, quire))
        for check in agents.CHECKS[package]
    )


def main() -> None:
    packages = [*CHECKS, *agents.CHECKS]
    parser = argparse.ArgumentParser("check-clients", description=__doc__)
    add = parser.add_argument
    add("--only", choices=packages, action="append", help="a package to run (default all); may be repeated")
    add("--quire", type=existing_file, default=ROOT / "build/quire", help="the program (default build/quire)")
    add("--threads", type=positive, metavar="N", help="for Quire (default its own choice)")
    arguments = parser.parse_args()

    chosen = arguments.only or packages
    failures = 0
    if libraries := [package for package in chosen if package in CHECKS]:
        failures += failures_of_libraries(libraries, arguments.quire, arguments.threads)
    failures += sum(
        failures_of_agent(package, arguments.quire) for package in chosen if package in agents.CHECKS
    )
    if failures:
        raise Failure(f"{failures} failed")


run_tool("check-clients", main)
