"""The texts to embed, and how they are grouped into requests."""

import dataclasses
import math
import random
import re
from collections.abc import Callable, Sequence
from pydoc_data.topics import topics

from ..command import Failure

CORPUS, REQUESTS, QUERY = "corpus", "requests", "query"
REQUEST_PASSAGES = 32
PASSAGE_WORDS = (10, 180)
QUERY_WORDS = (5, 10)
QUERIES = 50


@dataclasses.dataclass(frozen=True)
class Workload:
    """One client, which sends its next request when the last has been answered."""

    name: str
    requests: list[list[str]]
    trial: list[list[str]]  # A part of the work, on which a peer's settings are tried.
    tokens: list[int]  # Of each text.


def manual_words() -> list[str]:
    """The prose of Python's reference manual, which comes with the interpreter. Code in it is indented."""
    paragraphs = (paragraph for name in sorted(topics) for paragraph in topics[name].split("\n\n"))
    prose = dict.fromkeys(each for each in paragraphs if re.fullmatch(r"[A-Z].*[a-z]\.", each, re.DOTALL))
    return " ".join(prose).split()


def draw_texts(
    count: int, words: tuple[int, int], count_tokens: Callable[[str], int], max_tokens: int
) -> dict[str, int]:
    """Different excerpts with their tokens. The logarithm of their words is uniform, so most are short."""
    generator, manual = random.Random(0), manual_words()
    texts: dict[str, int] = {}
    for _ in range(100 * count):
        length = round(math.exp(generator.uniform(*map(math.log, words))))
        start = generator.randrange(len(manual) - length)
        text = " ".join(manual[start : start + length])
        if (tokens := count_tokens(text)) <= max_tokens:
            texts[text] = tokens
        if len(texts) == count:
            return texts
    raise Failure(f"too few passages fit in the model's {max_tokens} tokens")


def in_groups(texts: Sequence[str], size: int) -> list[list[str]]:
    return [list(texts[start : start + size]) for start in range(0, len(texts), size)]


def make_workloads(count: int, count_tokens: Callable[[str], int], max_tokens: int) -> list[Workload]:
    passages = draw_texts(count, PASSAGE_WORDS, count_tokens, max_tokens)
    queries = draw_texts(min(count, QUERIES), QUERY_WORDS, count_tokens, max_tokens)
    requests, singles = in_groups(list(passages), REQUEST_PASSAGES), in_groups(list(queries), 1)
    # Whole runs of the sorted corpus, so that a batch has as much padding in the trial as it will later.
    runs = in_groups(sorted(passages, key=len), REQUEST_PASSAGES)[::2]
    return [
        Workload(CORPUS, [list(passages)], [[text for run in runs for text in run]], list(passages.values())),
        Workload(REQUESTS, requests, requests[::4], list(passages.values())),
        Workload(QUERY, singles, singles, list(queries.values())),
    ]
