"""A CUDA error fails the open requests with a message and ends the program. See cuda_fault.cpp."""

import concurrent.futures
import json
import os
import subprocess

import pytest
from program import command, cuda_fault_env, tiny_model
from serving import TIMEOUT_SECONDS, serve, wait_until

pytestmark = pytest.mark.cuda

MESSAGE = "the engine has failed: CUDA failed to "
ENDLESS = 60_000  # Tokens of an answer that is still open when the fault comes.


@pytest.fixture
def model(tmp_path):
    arguments = tiny_model(tmp_path / "model", max_position_embeddings=65536)
    return [*arguments, "--device", "cuda", "--dtype", "bfloat16", "--max-num-seqs", 32]


@pytest.fixture
def trigger(tmp_path):
    """The file whose creation makes CUDA fail."""
    return tmp_path / "fault"


@pytest.fixture
def env(trigger):
    return cuda_fault_env(trigger)


@pytest.fixture
def fail_when(tmp_path, trigger, env):
    """Runs the program, and makes CUDA fail once `ready(stdout, stderr)`. Returns stdout."""
    stdout, stderr = tmp_path / "stdout", tmp_path / "stderr"

    def run(ready, *arguments, stdin=b""):
        with stdout.open("w") as out, stderr.open("w") as err:
            process = subprocess.Popen(
                command(*arguments), stdin=subprocess.PIPE, stdout=out, stderr=err, env={**os.environ, **env}
            )
        with process:
            try:
                process.stdin.write(stdin)
                process.stdin.flush()  # It stays open: the program must not wait for more.
                wait_until(
                    lambda: process.poll() is not None or ready(stdout.read_bytes(), stderr.read_text()),
                    TIMEOUT_SECONDS,
                )
                assert process.poll() is None, stderr.read_text()
                trigger.touch()
                assert process.wait(60) == 1, stderr.read_text()
            finally:
                process.kill()
        last_line = stderr.read_text().splitlines()[-1]
        assert last_line.startswith(f"quire: {MESSAGE}") and "illegal" in last_line.lower()
        return stdout.read_bytes()

    return run


def test_serve_tells_every_open_request_and_exits(model, trigger, env):
    streamed = [False, True] * 8
    with serve(*model, env=env, status=1) as server, concurrent.futures.ThreadPoolExecutor(16) as pool:

        def ask(stream):
            body = {"prompt": "a", "max_tokens": ENDLESS, "stream": stream}
            return server.http.post("/v1/completions", json=body)

        replies = pool.map(ask, streamed)
        try:
            wait_until(lambda: server.metric("vllm:num_requests_running") == len(streamed), TIMEOUT_SECONDS)
        finally:
            trigger.touch()
        for stream, reply in zip(streamed, replies, strict=True):
            if stream:
                *_, error, done = (event.removeprefix("data: ") for event in reply.text.strip().split("\n\n"))
                assert (reply.status_code, done) == (200, "[DONE]")
            else:
                error = reply.text
                assert reply.status_code == 500
            assert json.loads(error)["error"]["message"].startswith(MESSAGE)
        assert server.process.wait(60) == 1
        assert "CUDA failed to " in server.log()
        assert server.log().splitlines()[-1].startswith("quire: the server has stopped because the engine")


@pytest.mark.parametrize("arguments", [["generate", "--prompt", "a"], ["chat"]], ids=lambda words: words[0])
def test_an_answer_on_standard_output_ends_with_the_cause(model, fail_when, arguments):
    fail_when(lambda out, _: out, *arguments, *model, "--max-tokens", ENDLESS, stdin=b"Hello\n")


def test_batch_keeps_the_finished_rows_and_writes_none_for_the_rest(model, fail_when):
    rows = [{"prompt": "a", "max_tokens": tokens} for tokens in (ENDLESS, 1, ENDLESS)]
    stdin = "".join(json.dumps(row) + "\n" for row in rows).encode()
    arguments = ["batch", *model, "-i", "-", "-o", "-", "--input-format", "jsonl"]
    [line] = fail_when(lambda out, _: out, *arguments, stdin=stdin).splitlines()
    assert json.loads(line)["response"]["body"]["usage"]["completion_tokens"] == 1


def test_bench_reports_no_figure(model, fail_when):
    arguments = ["bench", *model, "--input-len", 4, "--output-len", ENDLESS]
    assert fail_when(lambda _, err: "; KV cache" in err, *arguments) == b""
