"""Measures how much quantization raises a model's perplexity on a text, in Quire and in llama.cpp."""

import argparse
import array
import dataclasses
import hashlib
import math
import os
import re
import statistics
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .command import (
    SAME_FILE,
    Failure,
    add_engine_options,
    append_record,
    existing_file,
    is_gguf,
    markdown_table,
    peer_files,
    positive,
    progress,
    read_records,
    run_tool,
)
from .server import Server, output_of, serve

QUIRE, PEER = "Quire", "llama.cpp"
BASELINES = {QUIRE: "16-bit", PEER: "F16"}
MODES = {
    "16-bit": [],
    "int8": ["--quantization", "int8"],
    "int4": ["--quantization", "int4"],
    "fp8": ["--quantization", "fp8"],
    "int8-cache": ["--kv-cache-dtype", "int8"],
    "fp8-cache": ["--kv-cache-dtype", "fp8"],
}
Windows = list[list[int]]


@dataclasses.dataclass
class Score:
    text: str  # A digest of the model's name, the text and the window's length.
    engine: str
    mode: str
    losses: list[float]  # For each window, the mean negative logprob of its scored tokens.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/perplexity", description=__doc__)
    add = parser.add_argument
    add("text", type=existing_file, help="a UTF-8 text file")
    add("--modes", nargs="*", choices=MODES, help="Quire's to measure (default all, or a GGUF as stored)")
    add("--window", type=positive, default=512, metavar="N", help="tokens in a window (default 512)")
    add("--windows", type=positive, default=32, metavar="N", help="how many, from the start (default 32)")
    add("--results", type=Path, metavar="FILE", help="save scores here, and report earlier ones too")
    add("--llama-perplexity", type=existing_file, metavar="PROGRAM", help="scores the GGUF files")
    add_engine_options(parser)
    arguments = parser.parse_args()
    if bool(arguments.llama_perplexity) != bool(peer_files(arguments, arguments.llama_perplexity)):
        parser.error("--llama-perplexity and a GGUF file, such as --f16, need each other")
    if arguments.window < 4 or arguments.windows < 2:
        parser.error("--window must be at least 4, and --windows at least 2")
    if arguments.modes is None:
        arguments.modes = [SAME_FILE.name] if is_gguf(arguments.model) else list(MODES)
    return arguments


def first_scored(window: int) -> int:
    """As in llama-perplexity, a window's first half is only context."""
    return window // 2 + 1


def quire_command(arguments: argparse.Namespace, mode: str) -> list[str | Path]:
    threads = ["--threads", str(arguments.threads)] if arguments.threads else []
    return [arguments.quire, "serve", arguments.model, "--device", "cpu", *threads, *MODES.get(mode, [])]


def tokenize(server: Server, text: str, count: int) -> list[int]:
    tokens: list[int] = server.ask("/tokenize", prompt=text)["tokens"]
    if len(tokens) < count:
        raise Failure(f"the text has {len(tokens)} tokens, but the windows need {count}")
    return tokens[:count]


def cut_windows(tokens: list[int], length: int, start_tokens: list[int]) -> Windows:
    """As in llama-perplexity, a start token takes the place of each window's first."""
    return [
        start_tokens + tokens[at + len(start_tokens) : at + length] for at in range(0, len(tokens), length)
    ]


def quire_loss(server: Server, window: list[int]) -> float:
    reply = server.ask("/v1/completions", prompt=window, max_tokens=0, echo=True, logprobs=0)
    logprobs = reply["choices"][0]["logprobs"]["token_logprobs"]
    return -statistics.fmean(logprobs[first_scored(len(window)) :])


def peer_tokens(command: Sequence[str | Path], count: int) -> list[int]:
    """The tokens that llama-perplexity scores. They head its dump of logits, of which no more is read."""
    header = struct.Struct("<8s3i")  # A mark, the window's length, the vocabulary's size and the windows.
    reading, writing = os.pipe()
    dumping = [*command, "--save-all-logits", f"/dev/fd/{writing}"]
    quiet = subprocess.DEVNULL
    with (
        open(reading, "rb") as dump,
        subprocess.Popen(dumping, pass_fds=[writing], stdin=quiet, stdout=quiet, stderr=quiet) as process,
    ):
        os.close(writing)
        try:
            return list(array.array("i", dump.read(header.size + 4 * count)[header.size :]))
        finally:
            process.kill()


def window_losses(running_means: list[float]) -> list[float]:
    totals = [count * mean for count, mean in enumerate([0, *running_means])]
    return [after - before for before, after in zip(totals, totals[1:], strict=False)]


def peer_losses(arguments: argparse.Namespace, gguf: Path, text: Path, tokens: list[int]) -> list[float]:
    length = str(arguments.window)
    command = [arguments.llama_perplexity, "-m", gguf, "-f", text, "-c", length, "-b", length, "-ngl", "0"]
    command += ["--chunks", str(arguments.windows), "--ppl-output-type", "1", "--no-warmup"]
    command += ["-t", str(arguments.threads)] if arguments.threads else []
    theirs = peer_tokens(command, len(tokens))
    if theirs and theirs != tokens:
        place = len(os.path.commonprefix([theirs, tokens]))
        raise Failure(
            f"{gguf.name} and {arguments.model} tokenize the text differently from token {place} on"
        )
    # A line for each window: its first token, then the perplexity, loss and standard error so far.
    means = re.findall(r"^ *\d+  \S+  (\d+\.\d+)  \S+$", output_of(command), re.M)
    if not theirs or len(means) != arguments.windows:
        raise Failure(f"llama-perplexity did not report {arguments.windows} windows and their tokens")
    return window_losses([float(mean) for mean in means])


def rise(losses: list[float], baseline: list[float]) -> tuple[float, float]:
    """The relative rise in perplexity, and its standard error from the windows' paired differences."""
    differences = [loss - base for loss, base in zip(losses, baseline, strict=True)]
    factor = math.exp(statistics.fmean(differences))
    return factor - 1, factor * statistics.stdev(differences) / math.sqrt(len(differences))


def report(scores: list[Score], windows: int) -> str:
    latest = {
        (each.engine, each.mode): each.losses[:windows] for each in scores if len(each.losses) >= windows
    }
    rows = []
    for (engine, mode), losses in sorted(latest.items(), key=lambda item: item[0][0] != QUIRE):
        baseline = latest.get((engine, BASELINES[engine]))
        change = (
            "{:+.2%} ± {:.2%}".format(*rise(losses, baseline)) if baseline and baseline is not losses else ""
        )
        rows.append([engine, mode, f"{math.exp(statistics.fmean(losses)):.3f}", change])
    return markdown_table(["Engine", "Mode", "Perplexity", "Rise over its 16 bits"], rows)


def main() -> None:
    arguments = parse_arguments()
    try:
        text = arguments.text.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Failure(f"{arguments.text} is not UTF-8: {error}") from None
    digest = hashlib.sha256(f"{arguments.model} {arguments.window} {text}".encode()).hexdigest()[:16]
    saved = read_records(arguments.results, lambda fields: Score(**fields)) if arguments.results else []
    scores = [score for score in saved if score.text == digest]

    def keep(engine: str, mode: str, losses: list[float]) -> None:
        progress(f"{engine}, {mode}: {math.exp(statistics.fmean(losses)):.3f}")
        scores.append(Score(digest, engine, mode, losses))
        if arguments.results:
            append_record(arguments.results, scores[-1])

    with serve(quire_command(arguments, "16-bit")) as server:
        tokens = tokenize(server, text, arguments.window * arguments.windows)
        windows = cut_windows(tokens, arguments.window, server.ask("/tokenize", prompt="")["tokens"])
    for mode in arguments.modes:
        with serve(quire_command(arguments, mode)) as server:
            losses = [quire_loss(server, window) for window in windows]
        keep(QUIRE, mode, losses)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as clean:
        print(text, file=clean, flush=True)  # llama-perplexity drops one last newline.
        for precision, gguf in peer_files(arguments, arguments.llama_perplexity).items():
            keep(PEER, precision.peer_name, peer_losses(arguments, gguf, Path(clean.name), tokens))

    scored = arguments.windows * (arguments.window - first_scored(arguments.window))
    print(
        f"{arguments.model} on {arguments.text.name}: "
        f"{arguments.windows} windows of {arguments.window} tokens, "
        f"{scored:,} tokens scored. ± is one standard error.\n"
    )
    print(report(scores, arguments.windows))


if __name__ == "__main__":
    run_tool("perplexity", main)
