"""Finds each peer's best setting, and runs the engines in turn."""

import dataclasses
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

from ..command import Failure, progress
from ..limits import Limits
from ..runs import Setup
from .engines import SENTENCE_TRANSFORMERS, Engine, Setting
from .workloads import QUERY, Workload

TOLERANCE = 1e-4  # Of an element of an embedding.


@dataclasses.dataclass
class Run:
    engine: str
    setting: str
    seconds: float  # Of the whole workload, or of the median query.
    difference: float  # The largest from an element of sentence-transformers' vectors.


@dataclasses.dataclass
class Turn:
    """One workload on every engine, as it is saved."""

    setup: Setup
    limits: Limits
    workload: str
    tokens: list[int]
    runs: list[Run]


def turn_from_json(fields: dict[str, Any]) -> Turn:
    parts = {"setup": Setup(**fields["setup"]), "limits": Limits(**fields["limits"])}
    return Turn(**{**fields, **parts, "runs": [Run(**each) for each in fields["runs"]]})


def figure(workload: Workload, seconds: list[float]) -> float:
    return median(seconds) if workload.name == QUERY else sum(seconds)


def best_setting(engine: Engine, workload: Workload) -> Setting | None:
    # Of the batch sizes that hold a whole request, only the smallest differs from the rest.
    longest = max(map(len, workload.trial))
    enough = min((each.batch_size for each in engine.settings if each.batch_size >= longest), default=longest)
    seconds = {
        setting: figure(workload, engine.run(workload.trial, setting).seconds)
        for setting in engine.settings
        if setting.batch_size <= enough
    }
    for setting in seconds:
        progress(f"{workload.name}, trial of {engine.name}, {setting}: {seconds[setting]:.4f} s")
    return min(seconds, key=seconds.__getitem__, default=None)


def take_turn(workload: Workload, order: Sequence[tuple[Engine, Setting | None]]) -> list[Run]:
    """Insists that all engines give the same vectors."""
    results = {engine.name: engine.run(workload.requests, setting) for engine, setting in order}
    expected = results[SENTENCE_TRANSFORMERS].vectors
    runs = []
    for engine, setting in order:
        result = results[engine.name]
        alike = result.vectors.shape == expected.shape
        difference = float(np.abs(result.vectors - expected).max()) if alike else np.inf
        if not difference <= TOLERANCE:
            raise Failure(
                f"the vectors of {engine.name} and {SENTENCE_TRANSFORMERS} differ by {difference:.1e}, "
                f"which is more than {TOLERANCE:.0e}"
            )
        runs.append(Run(engine.name, str(setting or ""), figure(workload, result.seconds), difference))
        progress(f"{workload.name}, {engine.name}: {runs[-1].seconds:.4f} s")
    return runs
