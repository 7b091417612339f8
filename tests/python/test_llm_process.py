"""The life of an LLM's child process, seen from outside the script that has it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from program import TINY_CONFIG
from serving import QUIRE, wait_until

PRELUDE = """
import os, sys, threading, time
from quire import LLM, SamplingParams

def start():
    return LLM(sys.argv[1], load_format="dummy", device="cpu", threads=1, kv_cache_memory_bytes="64M")

def say(*words):
    print(*words, flush=True)

def works(llm):
    return len(llm.generate("x", use_tqdm=False)[0].outputs[0].token_ids) == 16
"""


@pytest.fixture
def script(tmp_path):
    """Starts one in a process group of its own, as a shell does."""
    (tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG | {"max_position_embeddings": 100_000}))
    with contextlib.ExitStack() as stack:

        def start(code, **env):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            env |= {"PYTHONPATH": str(QUIRE.with_name("python"))}
            command = [sys.executable, "-c", PRELUDE + code, tmp_path]
            process = subprocess.Popen(command, env=os.environ | env, text=True, process_group=0, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def engine_of(process):
    [pid] = [
        pid
        for path in Path(f"/proc/{process.pid}/task").glob("*/children")
        for pid in path.read_text().split()
    ]
    return int(pid)


def has_ended(pid):
    try:
        return "(zombie)" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_ctrl_c_cancels_the_work_and_leaves_the_llm_usable(script):
    process = script("""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
llm = start()
def running():
    return llm._client._call("/page/state", None, llm._server.key)[0]["running"]
def announce():
    while not running():
        time.sleep(0.01)
    say("busy")
threading.Thread(target=announce).start()
try:
    llm.generate(["x"] * 1000, SamplingParams(max_tokens=90_000))
except KeyboardInterrupt:
    deadline = time.monotonic() + 60
    while running() and time.monotonic() < deadline:
        time.sleep(0.01)
    say(running(), works(llm))
""")
    assert process.stdout.readline() == "busy\n"
    engine = engine_of(process)
    os.killpg(process.pid, signal.SIGINT)
    output, log = process.communicate()
    assert (output, process.returncode) == ("0 True\n", 0)
    assert "Traceback" not in log and "error" not in log
    assert has_ended(engine)


def test_the_engine_outlives_its_thread_and_a_fork_but_not_a_killed_python(script):
    process = script(
        """
made = []
thread = threading.Thread(target=lambda: made.append(start()))
thread.start()
thread.join()
if os.fork() == 0:
    sys.exit()
os.wait()
say(works(made[0]), made[0]._server.key, made[0]._server.admin_key)
input()
""",
        http_proxy="no-such-scheme://",
        no_proxy="",
    )
    works, *keys = process.stdout.readline().split()
    engine = engine_of(process)
    assert works == "True"
    assert not any(key in Path(f"/proc/{engine}/cmdline").read_text() for key in keys)
    process.kill()
    wait_until(lambda: has_ended(engine))


def test_dropping_an_llm_ends_its_engine_and_a_dead_engine_is_reported(script):
    process = script("""
llm = start()
assert works(llm)
del llm
llm = start()
say("ready")
input()
works(llm)
""")
    assert process.stdout.readline() == "ready\n"
    os.kill(engine_of(process), signal.SIGKILL)  # It is the only one.
    assert "RuntimeError: Quire's engine has exited with status -9" in process.communicate("\n")[1]
