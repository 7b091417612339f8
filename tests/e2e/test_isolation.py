"""One client must not cost the others their turn, their memory or their connection."""

import contextlib
import json
import re
import resource
import socket
import time
from pathlib import Path

import httpx
import pytest
from program import tiny_model
from serving import QUIRE, serve, wait_until

MIB = 2**20
COMPLETIONS = "/v1/completions"
KEYS = ["--api-key", "A", "B"]
SHORT = {"prompt": "a", "max_tokens": 2}
ENDLESS = {"prompt": "a", "max_tokens": 60_000}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolation") / "model"
    return [*tiny_model(folder, max_position_embeddings=65_536), "--kv-cache-memory-bytes", "64M"]


@pytest.fixture
def sockets():
    with contextlib.ExitStack() as stack:
        yield stack


def connect(server, sockets):
    connection = sockets.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", httpx.URL(server.url).port))
    return connection


def send(server, sockets, body, path=COMPLETIONS):
    """Key A's request, whose reply is left unread."""
    data = json.dumps(body).encode()
    connection = connect(server, sockets)
    head = f"POST {path} HTTP/1.1\r\nx-api-key: A\r\nContent-Length: {len(data)}\r\n\r\n"
    connection.sendall(head.encode() + data)
    return connection


def status_of(connection):
    return int(connection.recv(12, socket.MSG_WAITALL).split()[1])


def ask(server, key):
    return server.http.post(COMPLETIONS, json=SHORT, headers={"x-api-key": key}, timeout=60).status_code


def kibibytes(server, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


def skip_if_sanitized():
    if b"san.so" in QUIRE.read_bytes():
        pytest.skip("a sanitizer needs several times as much memory")


def limited(folder, *limits):
    """The program, under prlimit's flags."""
    script = folder / "limited"
    script.write_text(f'#!/bin/sh\nexec prlimit {" ".join(limits)} "{QUIRE}" "$@"\n')
    script.chmod(0o755)
    return script


@pytest.mark.parametrize("key", "AB")
def test_a_request_that_takes_every_slot_holds_up_no_other_and_keeps_its_answer(model, sockets, key):
    crowd = {"prompt": "abc", "n": 4, "max_tokens": 3000, "seed": 1, "logprobs": 0}
    with serve(*model, *KEYS, "--max-num-seqs", 4) as server:
        server.http.headers["x-api-key"] = "A"
        alone = [
            choice["logprobs"]["token_logprobs"] for choice in server.post(COMPLETIONS, **crowd)["choices"]
        ]
        beside = [[] for _ in alone]
        with server.http.stream("POST", COMPLETIONS, json=crowd | {"stream": True}) as reply:
            for number, line in enumerate(line for line in reply.iter_lines() if line.startswith("data: {")):
                if number == 0:
                    assert ask(server, key) == 200
                (choice,) = json.loads(line.removeprefix("data: "))["choices"]
                beside[choice["index"]] += choice["logprobs"]["token_logprobs"]
        assert beside == alone

        before = server.metric("vllm:num_preemptions_total")
        send(server, sockets, ENDLESS | {"n": 128})
        wait_until(lambda: server.metric("vllm:num_requests_running") == 4)
        assert ask(server, key) == 200
        assert server.metric("vllm:num_preemptions_total") == before + 1
        sockets.close()


def test_a_key_that_fills_the_queue_shuts_out_no_other(model, sockets):
    with serve(*model, *KEYS, "--max-num-queued-reqs", 4, "--max-num-seqs", 2) as server:
        for _ in range(4):
            assert status_of(send(server, sockets, ENDLESS | {"stream": True})) == 200
        assert [ask(server, key) for key in "AB"] == [429, 200]
        sockets.close()


def test_a_queue_slot_is_free_when_generation_ends_though_the_reply_is_not_read(model, sockets):
    with serve(*model, "--max-num-queued-reqs", 1) as server:
        send(server, sockets, {"prompt": "a", "n": 64, "max_tokens": 200, "logprobs": 20, "stream": True})
        wait_until(lambda: server.metric("vllm:generation_tokens_total") == 64 * 200)
        wait_until(lambda: ask(server, "A") == 200, seconds=10)
        assert "output_tokens=12800" not in server.log()
        sockets.close()


BIASES = {str(token): 1 for token in range(256)}
HEAVY = {
    "choices": (COMPLETIONS, {"prompt": 32 * [[5]], "n": 128, "logit_bias": BIASES}),
    "copies of a prompt": (COMPLETIONS, {"prompt": "a" * 30_000, "n": 128}),
    "stop strings": (COMPLETIONS, {"prompt": "a", "stop": [f"{i:3}{'a' * 1021}" for i in range(256)]}),
    "echoes": (COMPLETIONS, {"prompt": "a" * 250, "n": 128, "echo": True, "logprobs": 5}),
    "metadata": ("/v1/responses", {"input": "a", "metadata": {"a": "a" * 2 * MIB}}),
}


@pytest.mark.parametrize("name", HEAVY)
def test_waiting_requests_are_counted_by_what_they_hold(model, sockets, tmp_path, name):
    skip_if_sanitized()
    path, body = HEAVY[name]
    with serve(
        *model, *KEYS, "--max-num-seqs", 1, program=limited(tmp_path, f"--data={1024 * MIB}")
    ) as server:
        assert status_of(send(server, sockets, ENDLESS | {"stream": True})) == 200
        before = kibibytes(server, "VmHWM")
        admitted = 0
        while status_of(send(server, sockets, body | {"stream": True}, path)) == 200:
            admitted += 1
            assert admitted < 100
        assert admitted > 0 and "status=4" not in server.log().replace("status=429", "")
        assert (kibibytes(server, "VmHWM") - before) * 1024 < 130 * MIB
        sockets.close()


@pytest.mark.parametrize("size", [{"prompt": "a" * 1500, "echo": True}, {"prompt": "a", "max_tokens": 1500}])
def test_a_reply_that_could_never_fit_is_refused_before_any_work(model, tmp_path, size):
    skip_if_sanitized()
    with serve(*model, program=limited(tmp_path, f"--data={1024 * MIB}")) as server:
        reply = server.http.post(COMPLETIONS, json=size | {"n": 128, "logprobs": 20})
        assert reply.status_code == 413 and "MiB of memory" in reply.text
        assert server.metric("vllm:prompt_tokens_total") == 0


def test_whole_replies_with_logprobs_are_refused_before_any_work_or_not_at_all(model, sockets, tmp_path):
    skip_if_sanitized()
    body = {"prompt": "a", "n": 8, "max_tokens": 400, "logprobs": 20}
    with serve(*model, "--max-num-seqs", 32, program=limited(tmp_path, f"--data={1024 * MIB}")) as server:
        crowd = [send(server, sockets, body) for _ in range(16)]
        statuses = [status_of(connection) for connection in crowd]
        assert set(statuses) == {200, 429}
        assert server.metric("vllm:generation_tokens_total") == statuses.count(200) * 8 * 400
        sockets.close()


def test_a_stream_that_is_not_read_ends_when_there_is_no_room_for_its_backlog(model, sockets, tmp_path):
    skip_if_sanitized()
    with serve(*model, program=limited(tmp_path, f"--data={1024 * MIB}")) as server:
        stream = {"prompt": "a", "n": 127, "max_tokens": 2000, "logprobs": 20, "stream": True}
        unread = send(server, sockets, stream)
        assert status_of(unread) == 200
        # These take the room.
        stops = [f"{i:3}{'a' * 1021}" for i in range(256)]
        while status_of(send(server, sockets, ENDLESS | {"stop": stops, "stream": True})) == 200:
            pass
        wait_until(lambda: server.metric("vllm:num_requests_running") < 100, seconds=25)
        assert server.metric("vllm:generation_tokens_total") < 127 * 2000
        assert any(b"read too slowly" in line for line in unread.makefile("rb"))
        sockets.close()


def test_a_head_has_a_size_limit(model):
    with serve(*model) as server:
        for count, status in {3: 200, 5: 431}.items():
            reply = server.http.get("/health", headers={f"X-{i}": "a" * 8000 for i in range(count)})
            assert reply.status_code == status
        assert "32 KiB" in reply.json()["error"]["message"]


def test_a_head_that_trickles_has_a_deadline(model, sockets):
    with serve(*model) as server:
        connection = connect(server, sockets)
        connection.sendall(b"GET /health HTTP/1.1\r\nX: ")
        with pytest.raises(ConnectionError):
            for _ in range(600):
                connection.sendall(b"a")
                time.sleep(0.1)


@pytest.mark.parametrize("limit", ["files", "threads"])
def test_health_and_another_key_are_served_when_connections_run_out(model, sockets, tmp_path, limit):
    skip_if_sanitized()
    limits = ["--nofile=128"] if limit == "files" else [f"--stack={256 * MIB}"]
    with serve(*model, *KEYS, "--max-num-seqs", 2, program=limited(tmp_path, *limits)) as server:
        if limit == "threads":  # Unlike RLIMIT_NPROC, this also holds for root. The heap has half a stack.
            cap = kibibytes(server, "VmData") * 1024 + 24 * 256 * MIB + 128 * MIB
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        crowd = [send(server, sockets, ENDLESS | {"stream": True}) for _ in range(100)]
        assert set(map(status_of, crowd)) == {200, 429}
        for _ in range(50):
            connect(server, sockets)
        assert server.http.get("/health", timeout=20).status_code == 200
        assert ask(server, "B") == 200
        sockets.close()


def test_tokenizing_stops_at_a_hang_up(sockets):
    with serve(
        "--device", "cpu", "--threads", 1, "--kv-cache-memory-bytes", "16M", "--load-format", "dummy"
    ) as server:
        before = kibibytes(server, "VmHWM")
        connection = send(server, sockets, {"prompt": " " * 16 * MIB}, "/tokenize")
        connection.shutdown(socket.SHUT_WR)
        assert status_of(connection) == 499
        assert (kibibytes(server, "VmHWM") - before) * 1024 < 200 * MIB


def test_a_page_of_another_origin_is_refused(model):
    with serve(*model) as server:

        def status(**headers):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            return server.http.post(COMPLETIONS, json=SHORT, headers=headers).status_code

        for origin in ("https://pages.example", "null", "http://127.0.0.1:1", server.url + ".example"):
            assert status(origin=origin, content_type="text/plain") == 403
        assert status(origin=server.url, sec_fetch_site="same-site") == 403
        assert server.metric("vllm:prompt_tokens_total") == 0
        assert status(origin=server.url) == 200
        assert status(origin="https://proxy.example", sec_fetch_site="same-origin") == 200
        for forwarded in ("llm.lan:81", "LLM.lan:81, inner.lan"):
            assert status(origin="http://llm.lan:81", x_forwarded_host=forwarded) == 200
            assert status(origin="http://llm.lan:82", x_forwarded_host=forwarded) == 403
        assert status(origin="http://llm.lan", x_forwarded_host="llm.lan", sec_fetch_site="cross-site") == 403
        assert status(origin="http://page.lan", host="page.lan", x_forwarded_host="localhost") == 403


@pytest.mark.parametrize(("flags", "status"), [([], 403), (["--allowed-origins", "http://app.lan"], 400)])
def test_a_page_of_another_origin_may_not_send_x_forwarded_host(model, flags, status):
    preflight = {
        "Origin": "http://page.lan",
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "x-forwarded-host",
    }
    with serve(*model, *flags) as server:
        reply = server.http.options(COMPLETIONS, headers=preflight)
        assert reply.status_code == status
        assert not any(name.startswith("access-control-allow") for name in reply.headers)


@pytest.mark.parametrize(
    ("flags", "served"),
    [
        ([], []),
        (KEYS, ["llm.example", "127.0.0.1.example", "host.docker.internal.example"]),
        ([*KEYS, "--allowed-hosts", "LLM.example"], ["llm.example"]),
    ],
)
def test_a_foreign_host_reaches_no_keyless_loopback_server(model, flags, served):
    own = ["localhost", "LOCALHOST.:80", "app.localhost", "127.0.0.2:1", "[::1]:8000"]
    own += ["10.1.2.3:8000", "0.0.0.0", "[::]:8000", "[fd00::7]"]
    own += ["host.docker.internal:8000", "host.containers.internal"]
    with serve(*model, *flags) as server:
        for host in [*own, "llm.example", "127.0.0.1.example", "host.docker.internal.example"]:
            reply = server.http.get("/v1/models", headers={"Host": host, "x-api-key": "A"})
            assert reply.status_code == (200 if host in own + served else 403), host
