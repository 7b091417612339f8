"""Keeps a server under a mixed load with hang-ups, and checks its answers, pages and memory."""

import argparse
import collections
import concurrent.futures
import contextlib
import dataclasses
import json
import random
import re
import shlex
import threading
import time
from typing import Any

from .command import ROOT, Failure, existing_file, flags, markdown_table, positive, progress, run_tool
from .server import Server, serve

SMALL_CACHE = "--max-model-len 2048 --kv-cache-memory-bytes 48M --max-num-queued-reqs 12"
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
WORDS = ["river", "stone", "market", "winter", "signal", "garden", "engine", "letter", "island", "copper"]
SAMPLES = 10
MOST_GROWTH_MIB = 16  # In the second half of the run.
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "people": {"type": "integer"}},
    "required": ["city", "people"],
}


@dataclasses.dataclass
class Question:
    path: str
    body: dict[str, Any]
    answer_alone: Any = None


def questions() -> list[Question]:
    chance = random.Random(0)

    def words(count: int) -> str:
        return " ".join(chance.choices(WORDS, k=count))

    system = {"role": "system", "content": words(200)}
    found = []
    for seed in range(4):
        user = {"role": "user", "content": f"Name a city, and write about it: {words(8)}"}
        kinds: list[tuple[str, dict[str, Any]]] = [
            (COMPLETIONS, {"prompt": words(10), "max_tokens": 150, "ignore_eos": True, "logprobs": 2}),
            (COMPLETIONS, {"prompt": words(300 * (seed + 1)), "max_tokens": 8, "logprobs": 0}),
            (COMPLETIONS, {"prompt": [words(5), words(40)], "n": 2, "stop": ["."], "max_tokens": 24}),
            (CHAT, {"messages": [system, user], "max_tokens": 40, "logprobs": True}),
            (CHAT, {"messages": [user], "max_tokens": 30, "structured_outputs": {"json": SCHEMA}}),
        ]
        found += [Question(path, {**body, "seed": seed, "temperature": seed % 2}) for path, body in kinds]
    return found


def answer_in(chunks: list[Any]) -> Any:
    """Each choice's text and logprobs, whether they came whole or in pieces."""
    texts: dict[int, str] = collections.defaultdict(str)
    logprobs: dict[int, list[Any]] = collections.defaultdict(list)
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        message = choice.get("message") or choice.get("delta") or {}
        texts[choice["index"]] += choice.get("text") or message.get("content") or ""
        scores = choice.get("logprobs") or {}
        logprobs[choice["index"]] += scores.get("token_logprobs") or scores.get("content") or []
    return texts, logprobs


def visit(server: Server, question: Question, chance: random.Random) -> str:
    """One client's request, and how it went."""
    manner = chance.choice(["whole", "streamed"] * 3 + ["leaves", "leaves in the body", "bad"])
    streams = manner == "streamed" or (manner == "leaves" and chance.random() < 0.5)
    body = json.dumps({**question.body, "stream": streams}).encode()
    with server.connect() as connection:
        if manner == "leaves in the body":
            connection.request("POST", question.path, body[:20], {"Content-Length": str(len(body))})
            return "hung up"
        connection.request("POST", question.path, body[:-1] if manner == "bad" else body)
        if manner == "leaves":
            time.sleep(chance.uniform(0, 3))
            return "hung up"
        reply = connection.getresponse()
        text = reply.read().decode()
    if reply.status == 429:
        time.sleep(int(reply.headers["Retry-After"]))
    if reply.status in (429, 400 if manner == "bad" else None):
        return f"refused with {reply.status}"
    if reply.status != 200:
        raise Failure(f"status {reply.status}: {text[:300]}")
    chunks = re.findall(r"^data: ({.*)$", text, re.M) if streams else [text]
    if answer_in([json.loads(chunk) for chunk in chunks]) != question.answer_alone:
        raise Failure(f"another answer than alone, to {body[-300:].decode()}")
    return "answered as alone"


def metric(server: Server, name: str) -> float:
    with server.connect() as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    return float(re.findall(rf"^vllm:{name}{{.*}} (\S+)$", text, re.M)[0])


def check_idle(server: Server) -> None:
    deadline = time.monotonic() + 30
    for name in ("num_requests_waiting", "num_requests_running", "kv_cache_usage_perc"):
        while value := metric(server, name):
            if time.monotonic() > deadline:
                raise Failure(f"{name} is {value} after the last client has left")
            time.sleep(0.1)


def soak(server: Server, clients: int, seconds: int) -> None:
    asked = questions()
    for question in asked:
        question.answer_alone = answer_in([server.ask(question.path, **question.body)])
    done = threading.Event()

    def client(seed: int) -> collections.Counter[str]:
        chance, outcomes = random.Random(seed), collections.Counter[str]()
        try:
            while not done.is_set():
                outcomes[visit(server, chance.choice(asked), chance)] += 1
        finally:
            done.set()  # One's failure ends all.
        return outcomes

    sizes: list[int] = []
    with concurrent.futures.ThreadPoolExecutor(clients) as pool, contextlib.ExitStack() as stack:
        stack.callback(done.set)
        results = pool.map(client, range(clients))
        while len(sizes) < SAMPLES and not done.wait(seconds / SAMPLES):
            sizes.append(server.memory_bytes("VmRSS") >> 20)
            progress(f"{len(sizes)} of {SAMPLES}: {sizes[-1]} MiB resident")
    outcomes = sum(results, collections.Counter[str]())
    check_idle(server)

    rows = [[f"Requests {outcome}", str(count)] for outcome, count in outcomes.most_common()]
    rows.append(["Preemptions", f"{metric(server, 'num_preemptions_total'):.0f}"])
    rows.append(["Resident MiB, after each tenth", ", ".join(map(str, sizes))])
    print(markdown_table(["", "Count"], rows))
    if sizes[-1] > max(sizes[: SAMPLES // 2]) + MOST_GROWTH_MIB:
        raise Failure("memory is still growing")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default %(default)s")
    add("--flags", type=flags, default=SMALL_CACHE, help="for the server (default %(default)s)")
    add("--clients", type=positive, default=16, metavar="N", help="default %(default)s")
    add("--minutes", type=positive, default=20, metavar="N", help="default %(default)s")
    add("--quire", type=existing_file, default=ROOT / "build/quire", help="the program (default build/quire)")
    arguments = parser.parse_args()
    with serve([arguments.quire, "serve", arguments.model, *shlex.split(arguments.flags)]) as server:
        soak(server, arguments.clients, 60 * arguments.minutes)


if __name__ == "__main__":
    run_tool("soak", main)
