"""A child `quire serve` that only this process can call, and that does not outlive it."""

import contextlib
import json
import os
import queue
import re
import secrets
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).parent / "bin/quire"
CONFIG = "/dev/stdin"  # Other users can read a command line, and the options hold keys.

# Has the kernel kill the program when the thread that started it ends, as it does if Python is killed.
LAUNCHER = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""

# No one waits for a health check here, and a step of a large model on a CPU can take minutes.
DEFAULTS = {"access_log": False, "step_timeout": 24 * 60 * 60}


def _as_word(value: object) -> str:
    """A path, or a dtype such as torch.bfloat16."""
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value).removeprefix("torch.")


class _Child:
    """The process, and the thread that starts it and passes its log on for as long as it lives."""

    def __init__(self, config: bytes) -> None:
        self.port: queue.SimpleQueue[int | None] = queue.SimpleQueue()  # None, if it ends without one.
        self.error = ""  # The line with which the program has failed.
        self.status: int | None = None
        self._parent = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        self._launched = threading.Event()
        self.thread = threading.Thread(target=self._run, args=[config], name="quire", daemon=True)
        self.thread.start()

    def _run(self, config: bytes) -> None:
        launch = [sys.executable, "-I", "-S", "-c", LAUNCHER, str(self._parent)]
        try:
            # In a session of its own, Ctrl-C does not reach it.
            with subprocess.Popen(
                [*launch, PROGRAM, "serve", "--config", CONFIG],
                stdin=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process:
                self._process = process
                self._launched.set()
                assert process.stdin and process.stderr
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(config)
                for line in process.stderr:
                    self._read(line.decode(errors="replace"))
            self.status = process.returncode
        finally:
            self._launched.set()
            self.port.put(None)

    def _read(self, line: str) -> None:
        if serving := re.search(r": Serving .* at http://127\.0\.0\.1:(\d+)$", line):
            self.port.put(int(serving[1]))
        elif line.startswith("quire: "):
            self.error = line.removeprefix("quire: ").removeprefix(f"{CONFIG}: ").strip()
        else:
            with contextlib.suppress(OSError, ValueError):  # A closed log is no reason to stop.
                print(line, end="", file=sys.stderr)

    def kill(self) -> None:
        if os.getpid() != self._parent:  # A fork, such as a data loader's worker, is exiting.
            return
        self._launched.wait()
        if self._process:
            self._process.kill()  # It has nothing to save.
        if threading.current_thread() is not self.thread:  # The garbage collector runs on any.
            self.thread.join()


class Server:
    def __init__(self, options: dict[str, Any]) -> None:
        """Starts it with `options`, the keys of a config file, and waits until it serves."""
        self.key = secrets.token_hex()
        self.admin_key = secrets.token_hex()
        own = {"host": "127.0.0.1", "port": 0, "api_key": self.key}
        own |= {"admin_key": self.admin_key, "admin_root": "/"}  # The caller can read those files anyway.
        if taken := sorted(options.keys() & {*own, "ssl_certfile"}):
            raise TypeError(f"LLM takes no {taken[0]}; to serve other programs, run `quire serve`")
        self._child = _Child(json.dumps(DEFAULTS | options | own, default=_as_word).encode())
        self.stop = weakref.finalize(self, self._child.kill)
        try:
            port = self._child.port.get()
            if port is None:
                raise ValueError(self._child.error) if self._child.error else self.failure()
        except BaseException:
            self.stop()
            raise
        self.port = port

    def is_running(self) -> bool:
        return self.stop.alive and self._child.status is None

    def failure(self) -> RuntimeError:
        """Why it does not answer."""
        self._child.thread.join(timeout=5)  # Its connections close just before it exits.
        if not self.stop.alive:
            return RuntimeError("This LLM has been closed.")
        if self._child.status is None:
            return RuntimeError("The connection to Quire's engine was lost.")
        cause = self._child.error or "see its log above"
        return RuntimeError(f"Quire's engine has exited with status {self._child.status}: {cause}")
