"""A full queue, a stalled step, and shutting down."""

import concurrent.futures
import json
import re
import signal
import subprocess

import httpx
import pytest
from program import command
from serving import serve, wait_until

COMPLETIONS = "/v1/completions"
SHORT = {"prompt": "a", "max_tokens": 1}
ENDLESS = {"prompt": "a", "max_tokens": 60_000, "ignore_eos": True, "stream": True}


def code_of(reply):
    return reply.status_code, reply.json()["error"]["code"]


def test_a_full_queue_refuses_until_a_place_is_free(long_model):
    with serve(*long_model, "--max-num-queued-reqs", 2, "--max-num-seqs", 1) as server:
        with (
            server.http.stream("POST", COMPLETIONS, json=ENDLESS),
            server.http.stream("POST", COMPLETIONS, json=ENDLESS),
        ):
            refusal = server.http.post(COMPLETIONS, json=SHORT)
            assert code_of(refusal) == (429, "queue_full")
            assert 1 <= int(refusal.headers["Retry-After"]) <= 30
            message = {"max_tokens": 1, "messages": [{"role": "user", "content": "a"}]}
            assert (
                server.http.post("/v1/messages", json=message).json()["error"]["type"] == "rate_limit_error"
            )
            assert server.http.get("/health").status_code == 200
        wait_until(lambda: server.http.post(COMPLETIONS, json=SHORT).status_code == 200)


def test_health_fails_while_a_step_does_not_end_and_metrics_still_answer(long_model):
    flags = ["--step-timeout", 0.1, "--max-num-batched-tokens", 60_000, "--dtype", "float32"]
    with serve(*long_model, *flags) as server:
        assert server.http.get("/health").status_code == 200
        body = {"prompt": "a" * 60_000, "max_tokens": 1, "stream": True}
        with server.http.stream("POST", COMPLETIONS, json=body) as reply:
            wait_until(lambda: server.http.get("/health").status_code != 200)
            assert code_of(server.http.get("/health")) == (503, "engine_stalled")
            assert code_of(server.http.post(COMPLETIONS, json=SHORT)) == (503, "engine_stalled")
            assert server.metric("quire:step_seconds") > 0.1
            assert b"engine_stalled" in reply.read()


def test_a_log_that_no_one_reads_holds_up_neither_requests_nor_the_exit(long_model):
    arguments = command("serve", *long_model, "--port", 0)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, pipesize=4096, text=True) as process:
        try:
            url = next(
                found[1] for line in process.stderr if (found := re.search(r"Serving .* at (.*)", line))
            )
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                assert {http.get("/version").status_code for _ in range(100)} == {200}
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_sigterm_refuses_new_requests_and_finishes_the_open_ones(long_model):
    with serve(*long_model, "--max-num-seqs", 1, "--shutdown-timeout", 600) as server:
        with concurrent.futures.ThreadPoolExecutor() as pool:
            # It keeps the other in the queue for as long as the test likes.
            with server.http.stream("POST", COMPLETIONS, json=ENDLESS):
                queued = pool.submit(server.post, COMPLETIONS, prompt="a", max_tokens=5, ignore_eos=True)
                wait_until(lambda: server.metric("vllm:num_requests_waiting") == 1)
                server.process.terminate()
                wait_until(lambda: server.http.get("/health").status_code == 503)
                refusal = server.http.post(COMPLETIONS, json=SHORT)
                assert code_of(refusal) == (503, "shutting_down")
                assert refusal.headers["Connection"] == "close"
            assert queued.result()["usage"]["completion_tokens"] == 5
        assert server.process.wait(60) == 0


@pytest.mark.parametrize(("number", "timeout"), [(signal.SIGINT, 600), (signal.SIGTERM, 0.1)])
def test_an_interrupt_or_the_end_of_the_drain_tells_open_streams(long_model, number, timeout):
    with (
        serve(*long_model, "--shutdown-timeout", timeout) as server,
        server.http.stream("POST", COMPLETIONS, json=ENDLESS) as reply,
    ):
        lines = reply.iter_lines()
        next(lines)
        server.process.send_signal(number)
        *_, error, done = (line.removeprefix("data: ") for line in lines if line)
        assert (json.loads(error)["error"]["code"], done) == ("shutting_down", "[DONE]")
        assert server.process.wait(60) == 0
