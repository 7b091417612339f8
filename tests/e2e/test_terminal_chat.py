"""`quire chat` on a pseudo-terminal, and with --url."""

import http.server
import json
import signal
import threading

import pytest
from program import SMALL_MACHINE, failure, quire, tiny_model
from serving import serve, wait_until
from terminal import (
    ALT_ENTER,
    CTRL_C,
    CTRL_D,
    DELETE,
    ENTER,
    HOME,
    LEFT,
    PROMPT,
    UP,
    in_terminal,
    pasted,
)
from test_tools import RECITE, Family, save_reciting_model


class Recorder(http.server.BaseHTTPRequestHandler):
    """A server that keeps each conversation. It answers "ok", but for the messages in SCRIPTS."""

    SCRIPTS = (
        (
            "controls",
            'data: {"choices": [{"delta": {"content": "a\\u001b]0;b\\u0007"}}]}\n\ndata: [DONE]\n\n',
        ),
        ("drop", 'data: {"choices": [{"delta": {"content": "half"}}]}\n\n'),
        ("fail", 'data: {"error": {"message": "The engine has failed."}}\n\n'),
        ("garble", 'data: {"error": {"message": "a\\u009b2Jb"}}\n\n'),
    )

    def reply(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply('{"data": [{"id": "e", "task": "embed"}, {"id": "m"}]}')

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.server.heard = [message["content"] for message in messages]
        usual = ': alive\r\n\r\ndata: {"choices": [{"delta": {"content": "ok"}}]}\r\n\r\ndata: [DONE]\r\n\r\n'
        self.reply(dict(self.SCRIPTS).get(self.server.heard[-1], usual))

    def log_message(self, *_):
        pass


@pytest.fixture
def recorder():
    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        server.url = f"127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


@pytest.fixture
def terminal(recorder):
    with in_terminal("chat", "--url", recorder.url) as running:
        yield running
        running.type(CTRL_D)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """A model whose answers never end by themselves, and its server."""
    model = tiny_model(tmp_path_factory.mktemp("endless") / "model", max_position_embeddings=65536)
    with serve(*model, "--api-key", "k", "--served-model-name", "tiny") as server:
        yield model, server


def test_keys_edit_the_line_and_recall_history(terminal, recorder):
    for keys, message in [
        (f"caé 日本{LEFT * 4}f", "café 日本"),
        (f"{UP}{HOME}{DELETE}C", "Café 日本"),
        (f"never{LEFT}{CTRL_C}this", "this"),
        (f"one{ALT_ENTER}two", "one\ntwo"),
        (UP * 2, "this"),
    ]:
        terminal.enter(keys)
        assert recorder.heard[-1] == message
    assert len(recorder.heard) == 9
    terminal.type(CTRL_C)
    terminal.read_until("Ctrl-D or /bye quits.")
    terminal.read_until(PROMPT)


@pytest.mark.parametrize("line_break", ["\r", "\n", "\r\n"])
def test_a_pasted_block_is_one_message(terminal, recorder, line_break):
    for lines in (["def f():", "", "\treturn 'é'"], [f"/line {number}" for number in range(1000)]):
        shown = terminal.enter(f"See: {pasted(line_break.join(lines))}!")
        assert recorder.heard[-1] == "See: " + "\n".join(lines) + "!"
    assert "[paste 1: 1000 lines]" in shown
    terminal.enter(UP)
    assert len(recorder.heard) == 5 and recorder.heard[-1] == recorder.heard[-3]


@pytest.mark.parametrize("is_answering", [False, True])
def test_a_signal_leaves_the_terminal_as_it_was(endless, is_answering):
    server = endless[1]
    with in_terminal("chat", "--url", server.url, "--api-key", "k", status=-signal.SIGTERM) as terminal:
        if is_answering:
            terminal.type("a" + ENTER)
            wait_until(lambda: server.metric("vllm:num_requests_running") == 1)
        terminal.process.terminate()
    wait_until(lambda: server.metric("vllm:num_requests_running") == 0)


def test_a_servers_error_cannot_steer_the_terminal(recorder):
    assert "a\ufffd2Jb" in failure("generate", "--url", recorder.url, "--chat", "--prompt", "garble")


def test_commands(recorder):
    with in_terminal("chat", "--url", recorder.url, "--system-prompt", "first") as terminal:
        assert "/system TEXT" in terminal.enter("/help")
        assert "is: first" in terminal.enter("/system")
        assert "the nearest is /clear" in terminal.enter("/claer")
        terminal.enter("/usr/bin")
        terminal.enter("/system Be brief.")
        terminal.enter(" /clear")
        assert recorder.heard == ["Be brief.", "/usr/bin", "ok", " /clear"]
        terminal.enter("/clear")
        terminal.enter("a")
        assert recorder.heard == ["Be brief.", "a"]
        terminal.enter("/system off")
        terminal.enter("b")
        assert recorder.heard == ["a", "ok", "b"]
        terminal.type("/bye" + ENTER)


def test_what_is_typed_during_an_answer_waits_for_the_prompt(terminal, recorder):
    terminal.enter("a" + ENTER + pasted("b\r\nc"))
    terminal.read_until("\r\n\r\n" + PROMPT)
    assert recorder.heard == ["a", "ok", "b\nc"]


def test_a_pipe_has_no_commands(recorder):
    assert quire("chat", "--url", recorder.url, stdin="/clear\n/bye\n").stdout == "ok\nok\n"


def test_an_answer_cannot_drive_the_terminal(terminal):
    assert "a␛]0;b␇" in terminal.enter("controls")


def test_a_servers_failure_costs_only_its_message(terminal, recorder):
    terminal.enter("a")
    assert "before the answer was whole" in terminal.enter("drop")
    assert "The engine has failed." in terminal.enter("fail")
    terminal.enter("b")
    assert recorder.heard == ["a", "ok", "b"]
    assert "The engine has failed." in failure("chat", "--url", recorder.url, stdin="fail")


def test_reasoning_is_faint_and_a_cut_is_marked(tmp_path):
    family = Family("", ["Yes", " indeed"], [], ("<think>", "Hmm.", "</think>"))
    folder = save_reciting_model(tmp_path, family)
    with in_terminal("chat", folder, *SMALL_MACHINE, "--temperature", 0, "--max-tokens", 4) as terminal:
        shown = terminal.enter(RECITE)
        assert "\x1b[2mHmm.\x1b[0m" in shown
        assert "</think>\r\n\r\n\x1b[0mYes\r\n\x1b[2m[The answer was cut short by --max-tokens]" in shown
        terminal.type(CTRL_D)


@pytest.mark.parametrize("is_remote", [False, True])
def test_ctrl_c_stops_an_answer(endless, is_remote):
    model, server = endless
    where = ["--url", server.url + "/v1/"] if is_remote else model
    with in_terminal("chat", *where, "--seed", 1, env={"QUIRE_CLIENT_KEY": "k"}) as terminal:
        terminal.type("go" + ENTER)
        terminal.read_until("\ufffd")
        terminal.type(CTRL_C)
        terminal.read_until("cut short by Ctrl-C")
        terminal.read_until(PROMPT)
        wait_until(lambda: server.metric("vllm:num_requests_running") == 0, seconds=5)
        terminal.type(CTRL_D)


def test_a_server_gives_the_answers_of_a_model_in_the_process(endless):
    model, server = endless
    flags = ["--seed", 1, "--max-tokens", 20, "--top-k", 50, "--system-prompt", "s"]
    for name in ("chat", "generate"):
        local = quire(name, *model, *flags, stdin="one\ntwo\n").stdout
        assert len(local) > 10
        assert (
            quire(name, "tiny", "--url", server.url, "--api-key", "k", *flags, stdin="one\ntwo\n").stdout
            == local
        )


def test_a_wrong_server_key_or_model_is_named_at_once(endless):
    _, server = endless
    assert "needs an API key" in failure("chat", "--url", server.url)
    assert "does not know that API key" in failure("chat", "--url", server.url, "--api-key", "x")
    assert "it has tiny" in failure("chat", "other", "--url", server.url, "--api-key", "k")
    with http.server.HTTPServer(("127.0.0.1", 0), Recorder, bind_and_activate=False) as deaf:
        deaf.server_bind()
        assert "is `quire serve` running" in failure("chat", "--url", f"127.0.0.1:{deaf.server_port}")
