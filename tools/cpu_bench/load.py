"""The workloads, and the clients that put one on a server."""

import argparse
import dataclasses
import json
import random
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from .command import Failure
from .server import Server

TOKEN_IDS = range(300, 1000)  # Ordinary tokens in every vocabulary.
WARM_UP_PROMPT_TOKENS = 8
WARM_UP_OUTPUT_TOKENS = 4


@dataclasses.dataclass(frozen=True)
class Workload:
    """A closed loop: each client sends its next request when its last one has ended."""

    clients: int
    rounds: int  # Requests of each client.
    shared_tokens: int  # Every prompt starts with these.
    own_tokens: int
    output_tokens: int

    @property
    def requests(self) -> int:
        return self.clients * self.rounds

    @property
    def context_tokens(self) -> int:
        return self.shared_tokens + self.own_tokens + self.output_tokens

    def __str__(self) -> str:
        shared = f"{self.shared_tokens}+" if self.shared_tokens else ""
        spelled = f"{self.clients}x{self.rounds}:{shared}{self.own_tokens}/{self.output_tokens}"
        return next((name for name, workload in WORKLOADS.items() if workload == self), spelled)


WORKLOADS = {
    "single": Workload(1, 4, 0, 128, 128),
    "chat": Workload(16, 2, 0, 256, 128),
    "prefix": Workload(16, 2, 1024, 64, 64),
    "long": Workload(4, 1, 0, 3000, 64),
}


def parse_workloads(text: str) -> list[Workload]:
    """A name, or CLIENTSxROUNDS:[SHARED+]IN/OUT. A list of clients, as in 1,2,4x2:128/64, is a sweep."""
    if text in WORKLOADS:
        return [WORKLOADS[text]]
    count = r"[1-9]\d{0,5}"
    found = re.fullmatch(rf"({count}(?:,{count})*)x({count}):(?:({count})\+)?({count})/({count})", text)
    if not found or found[5] == "1":
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither one of {', '.join(WORKLOADS)} nor CLIENTSxROUNDS:[SHARED+]IN/OUT, "
            "such as 16x2:256/128, with at least 2 tokens out"
        )
    rest = [int(number or 0) for number in found.groups()[1:]]
    return [Workload(int(clients), *rest) for clients in found[1].split(",")]


@dataclasses.dataclass
class Reply:
    start: float
    first_token: float
    end: float
    cached_tokens: int


@dataclasses.dataclass
class Timing:
    """One workload on one server. The latencies are medians over its requests."""

    seconds: float
    first_token_seconds: float
    later_token_seconds: float
    request_seconds: float
    cached_tokens: int


def complete(server: Server, prompt: list[int], output_tokens: int) -> Reply:
    """Streams one request, and insists that the server did all the work."""
    body = {
        "prompt": prompt,
        "max_tokens": output_tokens,
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    start = time.perf_counter()
    with server.post("/v1/completions", body) as stream:
        events = [(time.perf_counter(), line[6:]) for line in stream if line.startswith(b"data: {")]
    end = time.perf_counter()

    # The clients share the cores with the server, so they parse no more than they need.
    last = json.loads(events[-1][1]) if events else {}
    usage = last.get("usage") or {}
    done = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if done != (len(prompt), output_tokens):
        raise Failure(
            f"asked for {len(prompt)} tokens in and {output_tokens} out, "
            f"but the stream ended with {json.dumps(usage or last)[:300]}"
        )
    cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return Reply(start, events[0][0], end, cached_tokens)


def launch_seconds(server: Server) -> float:
    """From the launch to a first token, for a server that has only just become ready."""
    return complete(server, list(TOKEN_IDS[:WARM_UP_PROMPT_TOKENS]), 1).first_token - server.launch_time


def run_workload(server: Server, workload: Workload, seed: int) -> Timing:
    generator = random.Random(f"{seed} {workload}")

    def draw(count: int) -> list[int]:
        return generator.choices(TOKEN_IDS, k=count)

    shared = draw(workload.shared_tokens)
    prompts = [shared + draw(workload.own_tokens) for _ in range(workload.requests)]
    # Untimed: it lets the server see the shared prefix once, as in steady use.
    complete(server, shared + draw(WARM_UP_PROMPT_TOKENS), WARM_UP_OUTPUT_TOKENS)

    clients = ThreadPoolExecutor(workload.clients)
    try:
        replies = list(clients.map(lambda prompt: complete(server, prompt, workload.output_tokens), prompts))
    finally:
        clients.shutdown(wait=False, cancel_futures=True)  # After a failure, the server's end ends them.
    later_tokens = workload.output_tokens - 1
    return Timing(
        seconds=max(reply.end for reply in replies) - min(reply.start for reply in replies),
        first_token_seconds=statistics.median(reply.first_token - reply.start for reply in replies),
        later_token_seconds=statistics.median(reply.end - reply.first_token for reply in replies)
        / later_tokens,
        request_seconds=statistics.median(reply.end - reply.start for reply in replies),
        cached_tokens=sum(reply.cached_tokens for reply in replies),
    )
