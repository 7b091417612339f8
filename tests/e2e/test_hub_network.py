"""Downloads through a mirror that is busy, breaks connections, redirects or has errors of its own."""

import json
import threading
import time

import pytest
from mock_hub import MODEL, listen
from program import failure, quire
from test_hub import BENCH, INDEX, SHAPES, hub, python_download, weights  # noqa: F401

PASS = object()  # In place of an answer: the hub's own.


@pytest.fixture
def mirror(hub, monkeypatch):  # noqa: F811
    """The hub, behind a server that answers with `mirror.intercept(request)`."""

    def answer(request):
        own = hub.intercept(request)
        return hub.answer(request) if own is PASS else own

    monkeypatch.setenv("HF_ENDPOINT", hub.enter_context(listen(answer)))
    return hub


def markers(mirror):
    return {path.name for path in mirror.cache.glob("*/.no_exist/*/*")}


def shard(mirror):
    """Gives each tensor a file, and returns their names."""
    files = {name: f"part-{index}.safetensors" for index, name in enumerate(SHAPES)}
    del mirror.files["model.safetensors"], mirror.files["pytorch_model.bin"]
    mirror.files |= {file: weights([name]) for name, file in files.items()}
    mirror.files[INDEX] = json.dumps({"weight_map": files}).encode()
    return list(files.values())


def test_every_kind_of_request_outlasts_five_refusals(mirror):
    left = {}

    def intercept(request):
        # Each of the hub's own redirects would start the count anew.
        is_first_hop = not request.path.startswith("/resolve-cache")
        statuses = left.setdefault((request.command, request.path), [408, 429, 500, 502, 503] * is_first_hop)
        return (statuses.pop(), {"Retry-After": 0}, b"busy") if statuses else PASS

    mirror.intercept = intercept
    assert "Trying again in 0 s" in quire(*BENCH, MODEL).stderr
    assert ("GET", f"/api/models/{MODEL}/revision/main") in left and not any(left.values())
    assert mirror.downloads == ["config.json", "generation_config.json", "model.safetensors"]


@pytest.mark.parametrize(
    "answer",
    [None, (429, {"RateLimit": '"resolvers";r=0;t=0', "Retry-After": 0}, b"")],
    ids=["drop", "limit"],
)
def test_a_retry_waits(mirror, answer):
    times = []
    mirror.intercept = lambda _: times.append(time.monotonic()) or (answer if len(times) == 1 else PASS)
    quire(*BENCH, MODEL)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("status", "headers", "tries", "words"),
    [
        (503, {"Retry-After": 0, "X-Error-Message": "Down for now"}, 6, '"Down for now" (6 tries)'),
        (429, {"Retry-After": 3600}, 1, "it asks to wait for 3600 s"),
        (403, {"X-Error-Message": "This is \033[2Jdisabled."}, 1, r'"This is \x1b[2Jdisabled."'),
        (404, {"X-Error-Code": "RepoNotFound", "X-Error-Message": "Gone"}, 1, '"Gone"'),
    ],
)
def test_a_refusal_is_quoted_and_not_taken_for_an_absent_file(mirror, status, headers, tries, words):
    asked = []
    mirror.intercept = lambda request: (
        asked.append(request) or (status, headers, b"") if "generation_config" in request.path else PASS
    )
    assert words in failure(*BENCH, MODEL)
    assert len(asked) == tries and "generation_config.json" not in markers(mirror)


def test_a_message_in_a_body_is_quoted(mirror):
    mirror.intercept = lambda request: (400, {}, b'{"error": "Not so"}') if request.command == "GET" else PASS
    assert 'HTTP 400 for config.json of owner/tiny: "Not so"' in failure(*BENCH, MODEL)
    mirror.intercept = lambda _: PASS
    mirror.damage = lambda _: (451, {"Content-Type": "text/plain"}, b"Not here\n")
    assert f"{mirror.cdn_url} answers HTTP 451" in (message := failure(*BENCH, MODEL))
    assert message.endswith('"Not here"')


def test_a_cached_model_that_can_run_does_not_wait_for_a_busy_hub(mirror):
    mirror.files["tokenizer_config.json"] = b"{ }"
    for name in ("config.json", "model.safetensors", "tokenizer_config.json"):
        python_download(mirror, name)
    mirror.intercept = lambda _: (429, {"Retry-After": 0}, b"")
    assert "(6 tries)" in failure(*BENCH, MODEL)
    python_download(mirror, "generation_config.json")
    log = quire(*BENCH, MODEL).stderr
    assert "Using the cached files" in log and "Trying again" not in log


@pytest.mark.parametrize("lists", [True, False])
def test_a_bare_404_hides_no_file_for_good(mirror, lists):
    def intercept(request):
        if request.path.startswith("/api/"):
            return PASS if lists else (404, {}, b"")
        return PASS if request.path.rsplit("/")[-1] in known else (404, {}, b"")

    known = {"config.json", "model.safetensors"}
    mirror.intercept = intercept
    if lists:
        assert "lists generation_config.json" in failure(*BENCH, MODEL)
    else:
        quire(*BENCH, MODEL)
    known.add("generation_config.json")
    quire(*BENCH, MODEL)
    assert "generation_config.json" in mirror.downloads and markers(mirror) == set()
    mirror.requests = 0
    quire(*BENCH, MODEL)
    assert (mirror.requests == 0) == lists


def test_a_redirect_to_another_mirror_is_followed_without_the_token(mirror):
    tokens = set()

    def intercept(request):
        tokens.add(request.headers["Authorization"])
        return 308, {"Location": mirror.url + request.path}, b"Moved"

    mirror.intercept, mirror.token = intercept, "hf_mock"
    assert "a token is sent only to the hub" in failure(*BENCH, MODEL, env={"HF_TOKEN": "hf_mock"})
    assert tokens == {"Bearer hf_mock"}
    mirror.token = None
    quire(*BENCH, MODEL)
    assert mirror.downloads == ["config.json", "generation_config.json", "model.safetensors"]

    mirror.intercept = lambda request: (307, {"Location": request.path}, b"")
    assert "too many redirects" in failure(*BENCH, MODEL, "--revision", "other")


def test_shards_come_eight_at_a_time_under_one_bar(hub):  # noqa: F811
    names, together, arrived = shard(hub), threading.Barrier(8, timeout=60), []

    def hold(body):
        arrived.append(body)
        if len(arrived) <= 8:
            together.wait()
        return 200, {}, body

    hub.damage = hold
    assert f"Downloading {len(names)} files 100%" in quire(*BENCH, MODEL).stderr
    assert not together.broken and len(arrived) == len(names) > 8
    for name in names:
        assert python_download(hub, name, local_files_only=True).read_bytes() == hub.files[name]


def test_a_shard_that_fails_ends_the_waits_of_the_others(hub):  # noqa: F811
    last = hub.files[shard(hub)[2]]
    hub.damage = lambda body: (410, {}, b"") if body == last else (503, {"Retry-After": 600}, b"")
    assert "HTTP 410 for part-2.safetensors" in failure(*BENCH, MODEL)
