"""How llama.cpp and ik_llama.cpp are launched, so that each does its best."""

import dataclasses
import math
import shlex
from pathlib import Path

from .load import WARM_UP_OUTPUT_TOKENS, WARM_UP_PROMPT_TOKENS, Workload
from .runs import IK_LLAMA, LLAMA
from .server import output_of

DEFAULT_FLAGS = {LLAMA: ["-fa on", "-fa off"], IK_LLAMA: ["-fa on -rtr", "-fa on"]}
CONTEXT_STEP = 256  # llama.cpp pads each slot's context to this.


@dataclasses.dataclass
class Peer:
    name: str
    program: Path
    version: str
    candidates: list[str]  # Its flags.

    def command(self, gguf: Path, threads: int, flags: str) -> list[str | Path]:
        common = ["-m", str(gguf), "-t", str(threads), "-tb", str(threads), "-ngl", "0"]
        return [self.program, *common, *shlex.split(flags)]


def make_peer(name: str, program: Path, candidates: list[str] | None) -> Peer:
    version = "; ".join(output_of([program, "--version"], with_stderr=True).strip().splitlines())
    return Peer(name, program, version, list(dict.fromkeys(candidates or DEFAULT_FLAGS[name])))


def fitted_to(workload: Workload, flags: str) -> str:
    """The flags, after those that give a peer what the workload needs and no more. The last of two counts."""
    given, needed = shlex.split(flags), []
    if not {"-np", "--parallel", "-c", "--ctx-size"} & set(given):
        # Both peers divide -c among the slots. Without -np, llama.cpp would pool it among four.
        tokens = workload.context_tokens + WARM_UP_PROMPT_TOKENS + WARM_UP_OUTPUT_TOKENS
        context = workload.clients * math.ceil(tokens / CONTEXT_STEP) * CONTEXT_STEP
        needed += ["-np", str(workload.clients), "-c", str(context)]
    if not workload.shared_tokens:
        # Both would copy each request's state aside, for a later prompt with the same start.
        needed += ["--cache-ram", "0", "--ctx-checkpoints", "0"]
    return shlex.join([*needed, *given])
