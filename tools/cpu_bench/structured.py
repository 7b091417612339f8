"""Measures how long a shape takes to compile, and how much it slows decoding."""

import argparse
import shlex
import statistics
import time
from typing import Any

from .command import (
    NO_SPECULATION,
    ROOT,
    Failure,
    existing_file,
    flags,
    markdown_table,
    positive,
    progress,
    run_tool,
)
from .server import Server, serve

OUTPUT_TOKENS = 64
PROMPT = "List thirty people as JSON, each with a name, an age, a role and a short note."


def people(text: dict[str, Any]) -> dict[str, Any]:
    properties = {
        "name": text,
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["author", "editor", "reader"]},
        "note": text,
    }
    person = {"type": "object", "properties": properties, "required": list(properties)}
    return {"json": {"type": "array", "items": person, "minItems": 30}}


# None of them can end within OUTPUT_TOKENS, so that both sides of a pair take as many steps.
SHAPES = {
    "any JSON": {"json": {"type": "array", "items": {"type": "object"}, "minItems": 100}},
    "schema": people({"type": "string"}),
    "schema with maxLength": people({"type": "string", "maxLength": 40}),
    "regex": {"regex": r"([A-Z][a-z]+( [A-Za-z]+)*, [0-9]{1,3}\n){30}"},
}


def seconds(server: Server, shape: Any, choices: int, tokens: int) -> float:
    start = time.perf_counter()
    reply = server.ask(
        "/v1/chat/completions",
        messages=[{"role": "user", "content": PROMPT}],
        structured_outputs=shape,
        n=choices,
        seed=0,
        temperature=0.7,
        max_tokens=tokens,
        ignore_eos=True,
    )
    elapsed = time.perf_counter() - start
    if reply["usage"]["completion_tokens"] != choices * tokens:
        raise Failure("an answer ended early")
    return elapsed


def measure(server: Server, name: str, choices: list[int], rounds: int) -> list[str]:
    """A row of the table. Compiling is what a request that makes no token takes longer the first time."""
    shape = SHAPES[name]
    first, cached = (seconds(server, shape, 1, 0) for _ in range(2))
    row = [name, f"{1000 * (first - cached):.0f}"]
    for count in choices:
        progress(f"{name}: {count} at once")
        ratios = [
            seconds(server, shape, count, OUTPUT_TOKENS) / seconds(server, None, count, OUTPUT_TOKENS)
            for _ in range(rounds)
        ]
        row.append(f"{statistics.median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f})")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/structured-bench", description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default %(default)s")
    add("--flags", type=flags, default="", help="for the server, as in --flags='--quantization int8'")
    add("--choices", type=positive, nargs="+", default=[1, 16], metavar="N", help="default 1 16")
    add("--rounds", type=positive, default=9, metavar="N", help="default %(default)s")
    add("--quire", type=existing_file, default=ROOT / "build/quire", help="the program (default build/quire)")
    arguments = parser.parse_args()

    with serve(
        [arguments.quire, "serve", arguments.model, *NO_SPECULATION, *shlex.split(arguments.flags)]
    ) as server:
        seconds(server, {"choice": ["a"]}, 1, 0)  # The first shape also sorts the vocabulary.
        rows = [measure(server, name, arguments.choices, arguments.rounds) for name in SHAPES]
    times = [f"Time with over without, {count} at once" for count in arguments.choices]
    print(markdown_table(["Shape", "Compiling, ms", *times], rows))


if __name__ == "__main__":
    run_tool("structured-bench", main)
