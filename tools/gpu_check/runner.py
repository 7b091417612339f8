"""Runs commands under time limits, and keeps what became of each."""

import collections
import contextlib
import dataclasses
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

TOOLS = Path(__file__).resolve().parents[1]
ROOT = TOOLS.parent  # A source tree, unless the programs were built elsewhere.
MAX_HANGS = 2  # Of one set of kernels, which must not use up the time of the others.


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[object]
    limit_seconds: float
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    kernels: str = ""  # Jobs that name the same ones would hang alike.


@dataclasses.dataclass(frozen=True)
class Outcome:
    name: str
    problem: str = ""  # Empty if it passed.
    output: str = ""
    seconds: float = 0


@dataclasses.dataclass(frozen=True)
class _Started:
    job: Job
    process: "subprocess.Popen[bytes]"
    output: IO[bytes]  # A file, since a pipe would be held open by a child that cannot be ended.


class Runner:
    """No job runs past `deadline`, a time.monotonic(). Every job's output goes to `log` when it ends."""

    def __init__(self, deadline: float, log: IO[str]) -> None:
        self.outcomes: list[Outcome] = []
        self.notes: list[str] = []  # What was left out without being a failure.
        self._deadline = deadline
        self._log = log
        self._hangs = collections.Counter[str]()

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.problem]

    def run(self, job: Job) -> Outcome:
        return self.run_together([job])[0]

    def run_together(self, jobs: Sequence[Job]) -> list[Outcome]:
        start = time.monotonic()
        ended: dict[str, Outcome] = {}
        running: list[_Started] = []
        try:
            for job in jobs:
                if reason := self._reason_not_to_run(job):
                    ended[job.name] = self.record(Outcome(job.name, f"not run: {reason}"))
                    continue
                try:
                    running.append(self._start(job))
                except OSError as error:
                    ended[job.name] = self.record(Outcome(job.name, f"could not start: {error}"))
            while running:
                time.sleep(0.02)
                now = time.monotonic()
                for started in running[:]:
                    late = now >= min(start + started.job.limit_seconds, self._deadline)
                    if late or started.process.poll() is not None:
                        running.remove(started)
                        ended[started.job.name] = self._end(started, now - start)
        finally:
            for started in running:
                self._end(started, time.monotonic() - start)
        return [ended[job.name] for job in jobs]

    def record(self, outcome: Outcome) -> Outcome:
        self.outcomes.append(outcome)
        line = f"{outcome.seconds:5.1f} s  {outcome.name}: {outcome.problem or 'ok'}"
        print(line, flush=True)
        print(f"==== {line}\n{outcome.output}", file=self._log, flush=True)
        return outcome

    def _reason_not_to_run(self, job: Job) -> str:
        if time.monotonic() >= self._deadline:
            return "no time was left"
        if job.kernels and self._hangs[job.kernels] >= MAX_HANGS:
            return f"the {job.kernels} kernels hang"
        return ""

    def _start(self, job: Job) -> _Started:
        command = [str(word) for word in job.command]
        print(f"==== {job.name}: {shlex.join(command)}", file=self._log, flush=True)
        output = tempfile.TemporaryFile()  # noqa: SIM115 (_end closes it.)
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, **job.env},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        return _Started(job, process, output)

    def _end(self, started: _Started, seconds: float) -> Outcome:
        status = started.process.poll()
        if status is None:
            # SIGTERM first, which Ninja passes on to its compilers in their own process groups.
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(started.process.pid, number)
                    started.process.wait(2)
            self._hangs[started.job.kernels] += 1
            problem = f"stopped after {seconds:.0f} s"
        elif status < 0:
            problem = f"ended by signal {-status}"
        else:
            problem = f"exit status {status}" if status else ""
        with started.output as file:
            file.seek(0)
            output = file.read().decode(errors="replace")
        return self.record(Outcome(started.job.name, problem, output, seconds))
