"""Measures what speculation gains on a task that copies from its prompt, and loses on one that does not."""

import argparse
import concurrent.futures
import dataclasses
import re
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

OUTPUT_TOKENS = 128

NOTICE = (
    "The harbour office opens at seven on weekdays and at nine on Saturdays. Boats longer than twelve metres "
    "must book a berth two days ahead, and should call on channel nine before they pass the breakwater. Fuel "
    "is sold at the north pier until dusk. Fresh water and power are free for the first night, and cost four "
    "pounds for each night after that. Please keep dogs on a lead, take your rubbish to the bins behind the "
    "chandlery, and report any spill to the warden at once. The showers are cleaned every day at noon."
)
FUNCTION = """def summarize(orders, tax_rate):
    totals = {}
    for order in orders:
        if order.cancelled or not order.items:
            continue
        price = sum(item.price * item.quantity for item in order.items)
        if order.coupon is not None:
            price = max(0, price - order.coupon.value)
        totals[order.customer] = totals.get(order.customer, 0) + price * (1 + tax_rate)
    ranked = sorted(totals.items(), key=lambda pair: pair[1], reverse=True)
    return [(customer, round(total, 2)) for customer, total in ranked]
"""


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    temperature: float
    prompts: list[str]
    clients: int = 1


QUESTIONS = ["Write a story about a lighthouse keeper.", "Explain why the seasons change."]

# Writing is sampled, since a small model that is greedy soon repeats itself.
TASKS = [
    Task(
        "copying",
        0,
        [
            f"{NOTICE}\n\nRepeat the text above, word for word.",
            f"```python\n{FUNCTION}```\nRewrite this function with the name `rank_customers`.",
        ],
    ),
    Task("writing", 0.8, QUESTIONS),
    Task("writing, 4 at once", 0.8, QUESTIONS * 2, clients=4),
    Task("writing, 16 at once", 0.8, QUESTIONS * 8, clients=16),
]


@dataclasses.dataclass
class Run:
    texts: list[str]
    tokens: int
    seconds: float


def run(server: Server, task: Task) -> Run:
    def ask(seed: int, prompt: str) -> Any:
        return server.ask(
            "/v1/chat/completions",
            messages=[{"role": "user", "content": prompt}],
            temperature=task.temperature,
            seed=seed,
            max_tokens=OUTPUT_TOKENS,
        )

    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(task.clients) as clients:
        replies = list(clients.map(ask, range(len(task.prompts)), task.prompts))
    return Run(
        [reply["choices"][0]["message"]["content"] for reply in replies],
        sum(reply["usage"]["completion_tokens"] for reply in replies),
        time.perf_counter() - start,
    )


def drafts_so_far(server: Server) -> tuple[int, int]:
    """Those checked, and those accepted."""
    with server.connect() as connection:
        connection.request("GET", "/metrics")
        metrics = connection.getresponse().read().decode()
    counts = dict(re.findall(r"^vllm:spec_decode_num_(\w+)_tokens_total{.*} (\S+)$", metrics, re.M))
    return int(float(counts["draft"])), int(float(counts["accepted"]))


def measure(plain: Server, speculating: Server, task: Task, rounds: int) -> list[str]:
    """A row of the table. The first runs are not timed, and leave the prompts in the prefix cache."""
    wanted = run(plain, task)
    before = drafts_so_far(speculating)
    checked = [run(speculating, task)]
    drafted, accepted = (now - then for now, then in zip(drafts_so_far(speculating), before, strict=True))
    pairs = []
    for number in range(1, rounds + 1):
        progress(f"{task.name}: round {number} of {rounds}")
        pairs.append((run(plain, task), run(speculating, task)))
        checked += pairs[-1]
    if any(each.texts != wanted.texts for each in checked):
        raise Failure(f"the texts of the task {task.name} differ between runs")
    ratios = [without.seconds / with_drafts.seconds for without, with_drafts in pairs]
    return [
        task.name,
        *map(str, (wanted.tokens, drafted, accepted)),
        *(
            f"{statistics.median(r.tokens / r.seconds for r in runs):.1f}"
            for runs in zip(*pairs, strict=True)
        ),
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/speculation-bench", description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default %(default)s")
    add("--draft-model", metavar="MODEL", help="default none: drafts are looked up")
    add("--num-speculative-tokens", type=positive, default=8, metavar="N", help="default %(default)s")
    add("--flags", type=flags, default="", help="for both servers, as in --flags='--quantization int8'")
    add("--rounds", type=positive, default=5, metavar="N", help="default %(default)s")
    add("--quire", type=existing_file, default=ROOT / "build/quire", help="the program (default build/quire)")
    arguments = parser.parse_args()

    command = [arguments.quire, "serve", arguments.model, *shlex.split(arguments.flags)]
    speculation = ["--num-speculative-tokens", str(arguments.num_speculative_tokens)]
    if arguments.draft_model:
        speculation += ["--draft-model", arguments.draft_model]
    with (
        serve([*command, *NO_SPECULATION]) as plain,
        serve(command + speculation) as speculating,
    ):
        rows = [measure(plain, speculating, task, arguments.rounds) for task in TASKS]
    header = ["Task", "Tokens", "Drafted", "Accepted", "Tokens/s without", "Tokens/s with", "Ratio"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    run_tool("speculation-bench", main)
