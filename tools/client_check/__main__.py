"""Runs real clients against one server that it starts, with a chat model, two embedders and a reranker."""

import argparse
import json
import traceback
from importlib.metadata import version

from cpu_bench.command import ROOT, Failure, existing_file, positive, run_tool
from cpu_bench.server import HOST, serve

from . import accuracy, application, harness, retrieval, sdks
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
}


def main() -> None:
    parser = argparse.ArgumentParser("check-clients", description=__doc__)
    add = parser.add_argument
    add("--only", choices=CHECKS, action="append", help="a package to run (default all); may be repeated")
    add("--quire", type=existing_file, default=ROOT / "build/quire", help="the program (default build/quire)")
    add("--threads", type=positive, metavar="N", help="for Quire (default its own choice)")
    arguments = parser.parse_args()

    command = [arguments.quire, "serve", MODELS[0], "--device", "cpu", "--dtype", "float32"]
    command += ["--max-model-len", "2048", "--api-key", KEY]
    for model in MODELS[1:]:
        command += ["--extra-model", json.dumps({"model": model, "dtype": "float32"})]
    if arguments.threads:
        command += ["--threads", str(arguments.threads)]
    failures = 0
    with serve(command) as server:
        for package in arguments.only or CHECKS:
            print(package, version(package), flush=True)
            for check in CHECKS[package]:
                try:
                    check(f"http://{HOST}:{server.port}")
                    print("  passed", check.__name__, flush=True)
                except Exception:
                    failures += 1
                    print("  FAILED", check.__name__, traceback.format_exc(), flush=True)
                    server.wait_until_healthy()  # If it has crashed, this ends the run with its log.
    if failures:
        raise Failure(f"{failures} failed")


run_tool("check-clients", main)
