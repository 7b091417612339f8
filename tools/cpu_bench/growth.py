"""Measures the CPU time and peak memory of jobs at a usual size and at ten times that."""

import argparse
import dataclasses
import functools
import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .command import (
    NO_SPECULATION,
    ROOT,
    Failure,
    existing_file,
    markdown_table,
    positive,
    progress,
    run_tool,
)
from .server import log_tail, serve

# So small, and with so short a window, that a step costs next to nothing at any length. Its tokens are bytes.
MODEL = {
    "model_type": "mistral",
    "vocab_size": 256,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32768,
    "sliding_window": 32,
    "eos_token_id": None,
}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ '<think>' if think }}"
FLAGS = "--load-format dummy --device cpu --threads 1 --kv-cache-memory-bytes 16M --reasoning-parser qwen3"

Body = dict[str, Any]
Cost = tuple[float, int]  # CPU seconds and bytes.


def drawn(pieces: list[str], size: int) -> str:
    text = "".join(random.Random(0).choices(pieces, k=size // min(len(each.encode()) for each in pieces)))
    return text.encode()[:size].decode(errors="ignore")


WORDS = sorted(set((ROOT / "LICENSE").read_text().split()))
TEXTS = {
    "words": [f" {word}" for word in WORDS],
    "no spaces": [word for word in WORDS if word.isalpha()],
    "spaces": [" "],
    "digits": list("0123456789"),
    "CJK": [chr(code) for code in range(0x4E00, 0x5E00)],
    "combining marks": [chr(code) for code in range(0x300, 0x370)],
    "special tokens": ["<s>", "</s>", "<|im_start|>", "<|im_end|>"],
}


def conversation(size: int) -> Body:
    roles = ["user", "assistant"]
    return {"messages": [{"role": roles[i % 2], "content": f"Message number {i}."} for i in range(size)]}


def letters(path: str, size: int, **fields: Any) -> Body:
    """An answer that is all a's wherever it may be."""
    answer = {"max_tokens": size, "logit_bias": {ord("a"): 100}, "stream": True}
    prompt = {"input": "Hello"} if path == "/v1/responses" else conversation(1)
    return {**prompt, **answer, **fields}


PARAMETERS = {"properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOL = {"type": "function", "function": {"name": "write", "parameters": PARAMETERS}}
CHAT = "/v1/chat/completions"
ANSWERS: dict[str, tuple[str, Body]] = {
    "Streaming": (CHAT, {}),
    "Streaming, 256 stop strings that nearly match": (
        CHAT,
        {"stop": ["a" * 4 * i + "b" for i in range(256)]},
    ),
    "Streaming, 20 logprobs": (CHAT, {"logprobs": True, "top_logprobs": 20}),
    "Streaming a thought": (CHAT, {"chat_template_kwargs": {"think": True}}),
    "Streaming a tool call": (CHAT, {"tools": [TOOL], "tool_choice": "required"}),
    "Streaming /v1/messages": ("/v1/messages", {}),
    "Streaming /v1/responses, 20 logprobs": ("/v1/responses", {"top_logprobs": 20}),
    "One reply, 20 logprobs": (CHAT, {"logprobs": True, "top_logprobs": 20, "stream": False}),
}

# By the bytes of the body.
REFUSED: dict[str, Callable[[int], Body]] = {
    "Refusing a prompt": lambda size: {"prompt": "a" * size},
    "Refusing empty arrays": lambda size: {"prompt": [[]] * (size // 3)},
}


@dataclasses.dataclass
class Job:
    name: str
    size: int
    unit: str
    cost: Callable[[int], Cost]


def request_cost(
    command: list[str | Path], path: str, body: Callable[[int], Body], size: int, status: int = 200
) -> Cost:
    """What one request adds to a new server's time and memory, once a small one has warmed it up."""
    with serve(command) as server:
        clock = (~server.process.pid << 3) | 2  # As clock_getcpuclockid(3) makes it.
        for each in (16, size):
            text = json.dumps(body(each), separators=(",", ":"), ensure_ascii=False).encode()
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Resets the peak.
            seconds, memory = time.clock_gettime(clock), server.peak_memory_bytes()
            with server.connect() as connection:
                connection.request("POST", path, text)
                reply = connection.getresponse()
                end = reply.read()[-500:]
        if reply.status != status or (status == 200 and b'{"error"' in end):
            raise Failure(f"{path} gave status {reply.status}: {end.decode(errors='replace')}")
        return time.clock_gettime(clock) - seconds, server.peak_memory_bytes() - memory


def batch_cost(command: list[str | Path], rows: int) -> Cost:
    """That of the whole process."""
    with tempfile.NamedTemporaryFile("w") as file, tempfile.TemporaryFile("a+") as log:
        file.writelines(f"Prompt number {row}.\n" for row in range(rows))
        file.flush()
        arguments = [*command, "-i", file.name, "-o", "-", "--max-tokens", "8"]
        process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            log.seek(0)
            raise Failure(f"quire batch failed{log_tail(log.read())}")
    return usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss


def tokenizing(pieces: list[str], size: int) -> Body:
    return {"prompt": drawn(pieces, size)}


def list_jobs(quire: Path, folder: Path, tokenizers: list[str]) -> list[Job]:
    partial = functools.partial
    model: list[str | Path] = [folder, *FLAGS.split(), *NO_SPECULATION]
    server = [quire, "serve", *model]
    # It comes first, as a child's peak starts at its parent's.
    jobs = [Job("Batch", 2000, "rows", partial(batch_cost, [quire, "batch", *model]))]
    for tokenizer in tokenizers:
        for name, pieces in TEXTS.items():
            command = [*server, "--tokenizer", tokenizer]
            cost = partial(request_cost, command, "/tokenize", partial(tokenizing, pieces))
            jobs.append(Job(f"Tokenizing {name}, {Path(tokenizer).name}", 100_000, "bytes", cost))
    jobs.append(
        Job("A conversation", 1600, "messages", partial(request_cost, server, "/tokenize", conversation))
    )
    for name, (path, fields) in ANSWERS.items():
        jobs.append(
            Job(name, 1000, "tokens", partial(request_cost, server, path, partial(letters, path, **fields)))
        )
    for name, body in REFUSED.items():
        command = [*server, "--tokenizer", tokenizers[0]]
        cost = partial(request_cost, command, "/v1/completions", body, status=400)
        jobs.append(Job(name, 3_300_000, "bytes", cost))
    return jobs


def measure(job: Job, rounds: int) -> list[str]:
    progress(job.name)
    small, large = (min(job.cost(size) for _ in range(rounds)) for size in (job.size, 10 * job.size))
    times = [f"{1000 * small[0]:.0f}", f"{1000 * large[0]:.0f}", f"{large[0] / small[0]:.1f}"]
    return [
        job.name,
        f"{job.size:,} {job.unit}",
        *times,
        *(f"{cost[1] / 2**20:.1f}" for cost in (small, large)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/growth-bench", description=__doc__)
    add = parser.add_argument
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    add(
        "--tokenizer",
        nargs="+",
        default=[default],
        metavar="MODEL",
        help=f"names or folders; default {default}",
    )
    add("--only", default="", metavar="TEXT", help="the jobs with this in their names")
    add("--rounds", type=positive, default=3, metavar="N", help="the quickest counts; default %(default)s")
    add("--quire", type=existing_file, default=ROOT / "build/quire", help="the program (default build/quire)")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(MODEL))
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        jobs = list_jobs(arguments.quire, folder, arguments.tokenizer)
        rows = [measure(job, arguments.rounds) for job in jobs if arguments.only in job.name]
    print(markdown_table(["Job", "1x", "CPU ms, 1x", "10x", "Ratio", "MiB, 1x", "10x"], rows))


if __name__ == "__main__":
    run_tool("growth-bench", main)
