"""Starts an engine's server on this machine, and talks to it."""

import contextlib
import dataclasses
import http.client
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .command import Failure

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 1800  # For a server to start, or to say its next word.
POLL_SECONDS = 0.005


def post_on(
    connection: http.client.HTTPConnection, path: str, body: dict[str, Any]
) -> http.client.HTTPResponse:
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    reply = connection.getresponse()
    if reply.status != 200:
        raise Failure(f"{path} gave status {reply.status}: {reply.read(500).decode(errors='replace')}")
    return reply


@dataclasses.dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    launch_time: float

    def connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=TIMEOUT_SECONDS))

    @contextlib.contextmanager
    def post(self, path: str, body: dict[str, Any]) -> Iterator[http.client.HTTPResponse]:
        with self.connect() as connection:
            yield post_on(connection, path, body)

    def ask(self, path: str, **body: Any) -> Any:
        with self.post(path, body) as reply:
            return json.load(reply)

    def wait_until_healthy(self) -> None:
        while self.process.poll() is None:
            with contextlib.suppress(ConnectionError), self.connect() as connection:
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    return
            if time.perf_counter() - self.launch_time > TIMEOUT_SECONDS:
                raise Failure(f"not ready after {TIMEOUT_SECONDS} s")
            time.sleep(POLL_SECONDS)
        raise Failure(f"exited with status {self.process.returncode}")

    def peak_memory_bytes(self) -> int:
        """The most that has been resident since the launch, mapped files included."""
        return self.memory_bytes("VmHWM")

    def memory_bytes(self, field: str) -> int:
        """By its name in proc_pid_status(5)."""
        found = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())
        if not found:
            raise Failure(f"exited with status {self.process.wait()}")
        return 1024 * int(found[1])


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def log_tail(log: str) -> str:
    return "".join(f"\n  {line}" for line in log.splitlines()[-5:])


@contextlib.contextmanager
def serve(command: Sequence[str | Path]) -> Iterator[Server]:
    """A server that is ready. Whatever goes wrong with it becomes a Failure with the end of its log."""
    port = free_port()
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        launch_time = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--host", HOST, "--port", str(port)], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        try:
            server = Server(process, port, launch_time)
            server.wait_until_healthy()
            yield server
        except (Failure, ConnectionError, TimeoutError, http.client.HTTPException) as error:
            log.seek(0)
            raise Failure(f"{Path(command[0]).name}: {error}{log_tail(log.read())}") from None
        finally:
            process.kill()
            process.wait()


def output_of(command: Sequence[str | Path], with_stderr: bool = False) -> str:
    """What a program that must succeed prints."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if result.returncode != 0:
        name = Path(command[0]).name
        raise Failure(f"{name} exited with status {result.returncode}{log_tail(result.stderr)}")
    return result.stdout + result.stderr if with_stderr else result.stdout
