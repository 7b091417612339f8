"""Runs a coding agent, as its makers ship it, through whole conversations with a scripted model.

Each check has a network namespace with only loopback, an empty home folder and none of the caller's
environment. The agents' settings are read from docs/agents.md.
"""

import base64
import contextlib
import dataclasses
import json
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from cpu_bench.command import ROOT
from cpu_bench.server import HOST, Server, log_tail, serve

from .scripted_model import Step, call, save_scripted_model

CODEX = str(distribution("openai-codex-cli-bin").locate_file("codex_cli_bin/bin/codex"))
CLAUDE = str(distribution("claude-agent-sdk").locate_file("claude_agent_sdk/_bundled/claude"))
MODEL = "local"
OPENAI_MODEL = "gpt-5.5"  # Codex offers a model of this name its custom tools and its tool search.
ADMIN_KEY = "agents-check"
AGENT_SECONDS = 600
LONG_CONTEXT = 262144  # In bytes, which are the scripted model's tokens.
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE_NOTE = "An image was left out"


@dataclasses.dataclass
class Workplace:
    home: Path
    folder: Path
    server: Server
    context: int

    def documented(self, language: str, mark: str) -> str:
        """The block of docs/agents.md that has `mark`, for this server."""
        blocks: list[str] = re.findall(
            rf"```{language}\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.S
        )
        (block,) = (block for block in blocks if mark in block)
        return block.replace(":8000", f":{self.server.port}").replace("65536", str(self.context))

    def run(self, command: Sequence[str], **settings: str) -> list[Any]:
        """The lines of JSON that it prints."""
        env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", **settings}
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=AGENT_SECONDS,
        )
        assert result.returncode == 0, log_tail(result.stderr) + log_tail(result.stdout)
        return [json.loads(line) for line in result.stdout.splitlines()]

    def codex(self, *arguments: str) -> str:
        """Its last words."""
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex/config.toml").write_text(self.documented("toml", "model_providers"))
        settings = ["analytics.enabled=false", "feedback.enabled=false", 'sandbox_mode="workspace-write"']
        settings += [f"model_providers.quire.{kind}_max_retries=0" for kind in ("request", "stream")]
        flags = ["--json", "--skip-git-repo-check", *(f"--config={setting}" for setting in settings)]
        items = [event.get("item", {}) for event in self.run([CODEX, "exec", *flags, *arguments])]
        return str([item["text"] for item in items if item.get("type") == "agent_message"][-1])

    def claude(self, *arguments: str, **settings: str) -> str:
        """Its last words."""
        settings |= dict(re.findall(r"(\w+)=(\S+)", self.documented("sh", "ANTHROPIC_BASE_URL")))
        settings |= {"DISABLE_TELEMETRY": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}
        flags = ["--output-format=json", "--allowedTools=Bash,Read,Write,Edit,Agent", "--print"]
        (result,) = self.run([CLAUDE, *flags, *arguments], **settings)
        return str(result["result"])

    def admin(self, path: str) -> None:
        address = f"http://{HOST}:{self.server.port}{path}"
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(address, b"", {"x-api-key": ADMIN_KEY})
        ).close()

    def statuses(self) -> set[str]:
        """With which the server has answered."""
        with self.server.connect() as connection:
            connection.request("GET", "/metrics")
            metrics = connection.getresponse().read().decode()
        return set(re.findall(r'quire:http_requests_total{.*status="(\d+)"} [1-9]', metrics))


@contextlib.contextmanager
def workplace(
    quire: Path, root: Path, script: Sequence[Step], context: int = LONG_CONTEXT
) -> Iterator[Workplace]:
    """Afterwards, the server must have refused something only if the context is short.

    An agent may hide a refusal by asking in another way.
    """
    save_scripted_model(root / "model", script, context)
    for name in ("home", "work"):
        (root / name).mkdir()
    (root / "work/plot.png").write_bytes(base64.b64decode(PIXEL))
    (root / "work/notes.txt").write_text("The colour is teal.\n")
    flags = ["--device", "cpu", "--threads", "1", "--kv-cache-memory-bytes", "200M", "--admin-key", ADMIN_KEY]
    with serve(
        [quire, "serve", root / "model", *flags, "--served-model-name", MODEL, OPENAI_MODEL]
    ) as server:
        place = Workplace(root / "home", root / "work", server, context)
        yield place
        assert place.statuses() == ({"200"} if context == LONG_CONTEXT else {"200", "400"}), place.statuses()


def codex_works_through_a_task(quire: Path, root: Path) -> None:
    script = [
        Step("Copy the colour", call("exec_command", cmd="cat notes.txt")),
        Step("is teal", call("view_image", path="plot.png") + call("exec_command", cmd="echo $((6 * 7))")),
        Step(IMAGE_NOTE, call("exec_command", cmd="cut -d' ' -f4 notes.txt > colour.txt; echo Written$?")),
        Step("Written0", "The colour is copied."),
        Step("Thank you", "You are welcome."),
    ]
    with workplace(quire, root, script) as place:
        assert place.codex("Copy the colour") == "The colour is copied."
        assert (place.folder / "colour.txt").read_text() == "teal.\n"
        assert place.codex("resume", "--last", "Thank you") == "You are welcome."


def codex_uses_its_patches_and_its_tool_search(quire: Path, root: Path) -> None:
    patch = '*** Begin Patch\n*** Add File: hello.py\n+print("hello")\n*** End Patch\n'
    script = [
        Step("Write a program", call("apply_patch", input=patch)),
        Step("hello.py", call("tool_search", query="close an agent")),
        Step(
            "multi_agent_v1__close_agent is available", call("multi_agent_v1__close_agent", target="nobody")
        ),
        Step("nobody", "The program is written."),
    ]
    with workplace(quire, root, script) as place:
        assert place.codex("--model", OPENAI_MODEL, "Write a program") == "The program is written."
        assert (place.folder / "hello.py").read_text() == 'print("hello")\n'


def codex_compacts_a_conversation_that_overflows(quire: Path, root: Path) -> None:
    script = [
        Step("CONTEXT CHECKPOINT", "Numbers were listed."),
        Step("were listed", "That is all."),
        Step("List numbers", 3 * call("exec_command", cmd="seq 100000 105000")),
    ]
    with workplace(quire, root, script, context=50000) as place:
        assert place.codex("List numbers") == "That is all."


def codex_outwaits_its_idle_timeout(quire: Path, root: Path) -> None:
    with workplace(quire, root, [Step("Are you there", "Here I am.")]) as place:
        place.admin("/pause")
        threading.Timer(35, place.admin, ["/resume"]).start()
        assert (
            place.codex("--config=model_providers.quire.stream_idle_timeout_ms=15000", "Are you there")
            == "Here I am."
        )


def claude_code_works_through_a_task(quire: Path, root: Path) -> None:
    def read(name: str) -> str:
        return call("Read", file_path=str(root / "work" / name))

    helper = {"description": "Count", "prompt": "Count to three", "run_in_background": False}
    script = [
        Step("Copy the colour", read("notes.txt")),
        Step("is teal", read("plot.png") + call("Bash", command="echo $((6 * 7))")),
        Step(IMAGE_NOTE, call("ToolSearch", query="select:CronList")),
        Step("CronList is available", call("Agent", **helper)),
        Step("Count to three", "One, two, three."),
        Step("two, three", call("Write", file_path=str(root / "work/colour.txt"), content="teal.\n")),
        Step("created successfully", "The colour is copied."),
        Step("Thank you", "You are welcome."),
    ]
    with workplace(quire, root, script) as place:
        assert place.claude("Copy the colour") == "The colour is copied."
        assert (place.folder / "colour.txt").read_text() == "teal.\n"
        assert place.claude("--continue", "Thank you") == "You are welcome."


def claude_code_compacts_a_conversation_that_overflows(quire: Path, root: Path) -> None:
    script = [
        Step("detailed summary", "<summary>Numbers were listed.</summary>"),
        Step("were listed", "That is all."),
        Step("List numbers", call("Bash", command="seq 100000 104000")),
        Step("104000", call("Bash", command="seq 200000 204000")),
    ]
    with workplace(quire, root, script, context=80000) as place:
        assert place.claude("List numbers") == "That is all."


Check = Callable[[Path, Path], None]
CHECKS: dict[str, list[Check]] = {
    "openai-codex-cli-bin": [
        codex_works_through_a_task,
        codex_uses_its_patches_and_its_tool_search,
        codex_compacts_a_conversation_that_overflows,
        codex_outwaits_its_idle_timeout,
    ],
    "claude-agent-sdk": [
        claude_code_works_through_a_task,
        claude_code_compacts_a_conversation_that_overflows,
    ],
}


def run_without_network(check: Check, quire: Path) -> None:
    unshare = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    result = subprocess.run(
        [*unshare, sys.executable, "-m", __name__, check.__name__, quire], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        globals()[sys.argv[1]](Path(sys.argv[2]), Path(scratch))
