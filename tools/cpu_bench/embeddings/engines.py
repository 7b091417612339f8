"""The engines, each in a process of its own that is stopped except while it is measured."""

import abc
import base64
import contextlib
import dataclasses
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from ..command import Failure
from ..runs import QUIRE
from ..server import Server, log_tail, post_on

SENTENCE_TRANSFORMERS, ONNX_RUNTIME = "sentence-transformers", "ONNX Runtime"


@dataclasses.dataclass(frozen=True)
class Setting:
    """How a peer works through a request. Quire has none."""

    batch_size: int
    graph: str = ""

    def __str__(self) -> str:
        return f"batches of {self.batch_size}" + (f", {self.graph}" if self.graph else "")


@dataclasses.dataclass
class Embedded:
    seconds: list[float]  # Of each request, from its texts to its vectors.
    vectors: Any  # [text][dimension]


def time_requests(embed: Callable[[list[str]], Any], requests: list[list[str]]) -> Embedded:
    embed(requests[0][:4])  # Untimed: it wakes the threads and brings the weights back into the caches.
    seconds, vectors = [], []
    for texts in requests:
        start = time.perf_counter()
        vectors.append(embed(texts))
        seconds.append(time.perf_counter() - start)
    return Embedded(seconds, np.concatenate(vectors))


class Engine(abc.ABC):
    def __init__(self, name: str, process: subprocess.Popen[bytes], settings: Sequence[Setting] = ()) -> None:
        self.name, self.process, self.settings = name, process, settings
        process.send_signal(signal.SIGSTOP)  # Idle threads may spin, and would slow another engine.

    def run(self, requests: list[list[str]], setting: Setting | None) -> Embedded:
        self.process.send_signal(signal.SIGCONT)
        try:
            return self.embed(requests, setting)
        finally:
            self.process.send_signal(signal.SIGSTOP)

    @abc.abstractmethod
    def embed(self, requests: list[list[str]], setting: Setting | None) -> Embedded: ...


class Quire(Engine):
    """Over one HTTP connection, in base64 as OpenAI's client asks for it."""

    def __init__(self, server: Server) -> None:
        super().__init__(QUIRE, server.process)
        self.server = server

    def embed(self, requests: list[list[str]], setting: Setting | None) -> Embedded:
        def vectors(texts: list[str]) -> Any:
            body = {"input": texts, "encoding_format": "base64"}
            data = json.load(post_on(connection, "/v1/embeddings", body))["data"]
            return np.stack([np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in data])

        with self.server.connect() as connection:
            return time_requests(vectors, requests)


class Peer(Engine):
    """A library, which is timed inside its process. peers.py is the other end of the pipes."""

    def __init__(self, name: str, process: subprocess.Popen[bytes], log: IO[str]) -> None:
        self.name, self.process, self.log = name, process, log
        super().__init__(name, process, self.receive())

    def receive(self) -> Any:
        assert self.process.stdout
        try:
            return pickle.load(self.process.stdout)
        except EOFError:
            status = self.process.wait()
            self.log.seek(0)
            raise Failure(f"{self.name} exited with status {status}{log_tail(self.log.read())}") from None

    def embed(self, requests: list[list[str]], setting: Setting | None) -> Embedded:
        assert self.process.stdin
        pickle.dump((requests, setting), self.process.stdin)
        self.process.stdin.flush()
        embedded: Embedded = self.receive()
        return embedded


@contextlib.contextmanager
def start_peer(name: str, model: str, onnx: str, threads: int) -> Iterator[Peer]:
    command = [sys.executable, "-m", f"{__package__}.peers", name, model, onnx, str(threads)]
    env = {**os.environ, "RAYON_NUM_THREADS": str(threads), "HF_HUB_DISABLE_TELEMETRY": "1"}
    with (
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        ) as process,
    ):
        try:
            yield Peer(name, process, log)
        finally:
            process.kill()
