"""A saved run, and how runs are matched into pairs."""

import dataclasses
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from .command import PRECISIONS, Precision
from .limits import Limits
from .load import Timing, Workload

QUIRE, LLAMA, IK_LLAMA = "Quire", "llama.cpp", "ik_llama.cpp"
PEERS = [LLAMA, IK_LLAMA]
Key = TypeVar("Key")
Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Setup:
    """Runs are only ever pooled within one of these."""

    model: str
    threads: int
    quire_flags: str


@dataclasses.dataclass
class Run:
    setup: Setup
    precision: Precision
    seed: int  # Of the prompts. The runs of one turn of the engines share it, and no others do.
    engine: str
    peer_version: str
    peer_flags: str
    served: list[Workload]  # All since the server's launch. This run is the last of them.
    timing: Timing
    launch_seconds: float
    peak_memory_bytes: int
    limits: Limits

    @property
    def workload(self) -> Workload:
        return self.served[-1]

    @property
    def tokens_per_second(self) -> float:
        return self.workload.requests * self.workload.output_tokens / self.timing.seconds


def run_from_json(fields: dict[str, Any]) -> Run:
    nested = {"setup": Setup, "precision": Precision, "timing": Timing, "limits": Limits}
    parts = {name: kind(**fields[name]) for name, kind in nested.items()}
    return Run(**{**fields, **parts, "served": [Workload(**each) for each in fields["served"]]})


@dataclasses.dataclass
class Pair:
    quire: Run
    peer: Run

    @property
    def ratio(self) -> float:
        return self.quire.tokens_per_second / self.peer.tokens_per_second


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def pair_up(runs: Sequence[Run]) -> list[Pair]:
    """Each run of a peer with Quire's of the same turn. An interrupted turn may leave one out."""
    ours = {(run.seed, run.workload): run for run in runs if run.engine == QUIRE}
    return [
        Pair(ours[run.seed, run.workload], run)
        for run in runs
        if run.engine != QUIRE and (run.seed, run.workload) in ours
    ]


def median_ratio(pairs: Sequence[Pair]) -> float:
    return statistics.median(pair.ratio for pair in pairs)


def at_peers_best(pairs: Sequence[Pair]) -> list[Pair]:
    """Of one peer's pairs, those with the flags under which it did best against Quire."""
    return min(grouped(pairs, lambda pair: pair.peer.peer_flags).values(), key=median_ratio)


@dataclasses.dataclass
class Case:
    """One precision and workload, with the pairs of each peer at its best."""

    precision: Precision
    workload: Workload
    peers: dict[str, list[Pair]]

    @property
    def with_faster_peer(self) -> list[Pair]:
        return min(self.peers.values(), key=median_ratio)


def by_case(pairs: Sequence[Pair]) -> list[Case]:
    """For the pairs of one setup."""
    cases = []
    for key, alike in grouped(pairs, lambda pair: (pair.quire.precision, pair.quire.workload)).items():
        peers = grouped(alike, lambda pair: pair.peer.engine)
        cases.append(Case(*key, {peer: at_peers_best(peers[peer]) for peer in PEERS if peer in peers}))
    return sorted(cases, key=lambda case: PRECISIONS.index(case.precision))
