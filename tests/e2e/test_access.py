"""API keys, the log, and TLS."""

import re
import socket
import ssl
import subprocess

import httpx
import pytest
from program import failure
from serving import serve, wait_until

COMPLETIONS = "/v1/completions"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_the_api_key_guards_all_but_health_and_metrics(long_model):
    with serve(*long_model, "--api-key", "secret") as server:
        for headers in ({}, *({"Authorization": key} for key in ("Bearer secre", "Bearer", "secret"))):
            for path in ("/v1/models", "/tokenize", COMPLETIONS, "/unknown"):
                assert server.http.post(path, json={"prompt": "a"}, headers=headers).status_code == 401
        assert [server.http.get(path).status_code for path in ("/health", "/metrics")] == [200, 200]
        client = server.client.with_options(api_key="secret")
        assert client.models.list().data[0].id == str(long_model[0])
        assert "secret" not in server.log()


def test_keys_from_the_environment_share_no_cached_prefix(long_model):
    with serve(*long_model, env={"QUIRE_API_KEYS": "\ufefffirst, second,100%41\r\n"}) as server:

        def cached(key, **fields):
            body = {"prompt": "a" * 100, "max_tokens": 1, **fields}
            usage = server.http.post(COMPLETIONS, json=body, headers=bearer(key)).json()["usage"]
            return usage["prompt_tokens_details"]["cached_tokens"]

        assert [cached(key) for key in ("first", "second", "first", "second")] == [0, 0, 96, 96]
        assert [cached(key, cache_salt="s") for key in ("first", "100%41", "first")] == [0, 0, 96]
    assert "holds no key" in failure("serve", *long_model, env={"QUIRE_API_KEYS": " \n"})


def test_each_request_gets_one_line_with_no_key_or_prompt(long_model):
    with serve(*long_model, "--api-key", "first-secret", "second-secret") as server:

        def line_of(reply):
            mark = f"id={reply.headers['X-Request-Id']} "
            wait_until(lambda: mark in server.log())
            (line,) = (line for line in server.log().splitlines() if mark in line)
            return line

        headers = {**bearer("second-secret"), "X-Request-Id": 'mine" status=1'}
        body = {"prompt": "private", "max_tokens": 3, "ignore_eos": True}
        reply = server.http.post(COMPLETIONS, json=body, headers=headers)
        assert reply.json()["id"] == "cmpl-" + reply.headers["X-Request-Id"]
        found = re.search(
            r' status=200 method="POST" path="/v1/completions" client="127.0.0.1"'
            r' client_id="mine\\" status=1" key=2 model="[^"]+"'
            r" prompt_tokens=7 cached_tokens=0 output_tokens=3"
            r" queue_s=(\S+) first_token_s=(\S+) total_s=(\S+)$",
            line_of(reply),
        )
        seconds = [float(text) for text in found.groups()]
        assert seconds == sorted(seconds)

        refused = server.http.post(COMPLETIONS, json={**body, "n": "private"}, headers=headers)
        assert "status=400" in line_of(refused)
        unknown = server.http.get("/a%0Ab?key=private", headers=bearer("wrong-secret"))
        assert 'status=401 method="GET" path="/a\\nb"' in line_of(unknown)
        for too_short in (b"POST /tokenize HTTP/1.1\r\nContent-Length: 1\r\n\r\n{", b""):
            with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
                connection.sendall(too_short + b'"private"}\r\n')
                assert connection.makefile("rb").read().count(b"HTTP/1.1 4") == 1
        wait_until(lambda: server.log().count(" status=4") == 4)
        assert "secret" not in server.log() and "private" not in server.log()
        assert server.metric("quire:http_requests_total") == 5


def test_a_stream_that_was_read_to_its_end_counts_as_delivered(long_model):
    with serve(*long_model) as server:
        for _ in range(60):  # The client leaves at "[DONE]".
            list(server.client.completions.create(model=server.model, prompt="a", max_tokens=2, stream=True))
        wait_until(lambda: server.log().count('path="/v1/completions"') == 60)
        assert "status=499" not in server.log()


def certificate(folder, name):
    files = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=quire"
    subprocess.run(
        [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]],
        check=True,
        capture_output=True,
    )
    return files


def test_tls_serves_streams_and_notices_a_hang_up(long_model, tmp_path):
    chain, key = certificate(tmp_path, "own")
    with serve(*long_model, "--ssl-certfile", chain, "--ssl-keyfile", key) as server:
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            server.http.get("/health")
        with pytest.raises(httpx.TransportError):
            server.http.get(server.url.replace("https", "http") + "/health")

        trust = ssl.create_default_context(cafile=chain)
        with httpx.Client(base_url=server.url, verify=trust, trust_env=False) as server.http:
            body = {"prompt": "a", "max_tokens": 3, "ignore_eos": True}
            assert server.http.post(COMPLETIONS, json={**body, "stream": True}).text.endswith("[DONE]\n\n")
            with pytest.raises(httpx.ReadTimeout):
                server.http.post(COMPLETIONS, json={**body, "max_tokens": 60_000}, timeout=0.1)
            wait_until(lambda: "status=499" in server.log())


def test_unfit_tls_files_are_named_before_the_model_loads(tmp_path):
    chain, key = certificate(tmp_path, "own")
    _, other_key = certificate(tmp_path, "other")
    for flags, cause in [
        (["--ssl-keyfile", key], "needs --ssl-certfile"),
        (["--ssl-certfile", tmp_path / "none"], "No such file"),
        (["--ssl-certfile", key], "must hold certificates"),
        (["--ssl-certfile", chain], "must hold the certificate's key"),
        (["--ssl-certfile", chain, "--ssl-keyfile", other_key], "must hold the certificate's key"),
    ]:
        assert cause in failure("serve", tmp_path, "--port", 0, *flags)
