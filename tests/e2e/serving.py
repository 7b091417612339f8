"""Runs the real program as a server, for tests to talk to."""

import contextlib
import dataclasses
import functools
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[2]
QUIRE = ROOT / os.environ.get("QUIRE_BUILD_DIR", "build") / "quire"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TIMEOUT_SECONDS = 600  # Long enough to download the default model, or to step a simulated GPU.
NO_TUNING = ["--kernel-tuning-seconds", "0"]  # A simulated GPU would use up any time that it got.


@dataclasses.dataclass
class Server:
    url: str
    process: subprocess.Popen
    log_path: Path
    http: httpx.Client  # Takes paths, such as "/health".

    @functools.cached_property
    def client(self):
        import openai  # Only here, so that the CUDA tests also run on a machine that lacks it.

        return openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=self.http)

    @functools.cached_property
    def model(self):
        return self.client.models.list().data[0].id

    def post(self, path, **body):
        """The JSON of a reply that must succeed."""
        reply = self.http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def metric(self, name):
        """The sum of a metric over its labels."""
        values = re.findall(rf"^{re.escape(name)}{{.*}} (\S+)$", self.http.get("/metrics").text, re.M)
        assert values, f"/metrics has no {name}"
        return sum(map(float, values))

    def log(self):
        return self.log_path.read_text()


def wait_until(condition, seconds=60):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def wait_for_url(process, log_path):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (found := re.search(r"Serving .* at (https?://\S+)\n", log_path.read_text())):
        assert process.poll() is None, f"the server exited with {process.returncode}:\n{log_path.read_text()}"
        assert time.monotonic() < deadline, f"the server did not start:\n{log_path.read_text()}"
        time.sleep(0.02)
    return found[1]


@contextlib.contextmanager
def serve(*arguments, env=None, status=0, program=QUIRE, tuning=NO_TUNING):
    """Runs `quire serve ARGUMENTS` on a free port, with `env` added to its environment.

    On leaving, the server gets SIGTERM and must exit with `status`.
    """
    command = [program, "serve", *tuning, *map(str, arguments), "--port", "0"]
    with tempfile.NamedTemporaryFile() as log:
        log_path = Path(log.name)
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(env or {})})
        try:
            url = wait_for_url(process, log_path)
            with httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as http:
                yield Server(url, process, log_path, http)
            process.terminate()
            assert process.wait(60) == status, log_path.read_text()
        finally:
            process.kill()
            process.wait()
