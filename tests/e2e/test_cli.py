"""The command line, and generate, chat and bench."""

import json
import re
import signal
import subprocess

import pytest
from checkpoints import edit_config
from program import SMALL_MACHINE, command, failure, quire, tiny_model


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "model")


def test_version_and_help():
    assert re.fullmatch(r"quire \d+\.\d+\.\d+\n", quire("--version").stdout)
    assert all(name in quire("--help").stdout for name in ["serve", "generate", "chat", "batch", "bench"])
    text = quire("serve", "--help").stdout
    assert "--port" in text and "--no-enable-prefix-caching" in text and "--prompt" not in text
    assert "Examples:" in text and text == quire("help", "serve").stdout == quire("serve", "m", "-h").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a command"),
        (["sevre"], "sevre"),
        (["bench", "--port", "1"], "--port"),
        (["bench", "--threads"], "--threads"),
        (["bench", "--threads", "0"], '--threads is "0", but must be a whole number from 1'),
        (["bench", "a", "--model", "b"], "not both"),
        (["bench", "--config", "no\nsuch.json"], "such.json: No such file"),
        (["generate"], "--prompt"),
        (["generate", "--chat=false"], "chat"),
        (["batch", "-i", "in.txt"], "-o OUTPUT"),
    ],
)
def test_a_bad_command_line_gets_one_line(arguments, cause):
    [line] = quire(*arguments, status=1, env={"HF_HUB_OFFLINE": "1"}).stderr.splitlines()
    assert cause in line and line.count("quire: ") == 1


def test_a_flag_overrides_the_config_wherever_it_stands(model, tmp_path):
    config = tmp_path / "quire.json"
    config.write_text(json.dumps({"model": "./other", "input_len": 5, "output_len": 6, "port": 1}))
    text = quire("bench", *model, "--input-len", 7, "--config", config).stdout
    assert text.startswith(f"{model[0]}: 1 x 7 tokens in, 6 out")


def test_a_switch_overrides_the_config_both_ways(model, tmp_path):
    config = tmp_path / "quire.json"

    def answer(in_config, *flags):
        config.write_text(json.dumps({"chat": in_config, "prompt": "a", "max_tokens": 30, "seed": 1}))
        return quire("generate", *model, "--config", config, *flags).stdout

    assert answer(True, "--no-chat") == answer(False) != answer(True) == answer(False, "--no-chat", "--chat")


def test_generate_prints_what_the_server_answers(server):
    request = {"prompt": "Once upon a time", "max_tokens": 12, "temperature": 0.8, "seed": 5}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in request.items()]
    expected = server.post("/v1/completions", **request)["choices"][0]["text"]
    assert quire("generate", *SMALL_MACHINE, *flags).stdout == expected + "\n"


def test_generate_says_when_its_default_cut_the_answer(model):
    edit_config(model[0], max_position_embeddings=300)
    assert "--max-tokens" in quire("generate", *model, "--prompt", "a").stderr
    assert "end of the context" in quire("generate", *model, "--prompt", "a" * 299).stderr


def test_generate_reads_standard_input_only_without_a_prompt(model):
    def answer(*flags, stdin):
        return quire("generate", *model, "--seed", 1, "--temperature", 0.1, *flags, stdin=stdin).stdout

    wanted = answer("--prompt", "one\ntwo", stdin="three")
    assert answer(stdin="\ufeffone\r\ntwo\r\n") == wanted != answer(stdin="three")


def test_generate_refuses_text_that_is_not_utf8(model):
    assert "UTF-8" in failure("generate", *model, "--prompt", "caf\udce9")


def test_a_failed_write_is_an_error(model):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            command("generate", *model, "--prompt", "a"), stdout=full, stderr=subprocess.PIPE
        )
    assert result.returncode == 1
    assert b"standard output: No space left" in result.stderr


def test_chat_remembers_earlier_turns(server):
    lines = ["My name is Ottoline.", "What is my name?"]
    messages = [{"role": "system", "content": "Be brief."}]
    for line in lines:
        messages.append({"role": "user", "content": line})
        reply = server.post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=12)
        messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})

    flags = ["--system-prompt", "Be brief.", "--temperature", 0, "--max-tokens", 12]
    result = quire("chat", *SMALL_MACHINE, *flags, stdin="\r\n\n".join(lines))
    assert result.stdout == "".join(message["content"] + "\n" for message in messages[2::2])


def test_chat_leaves_out_a_bad_turn_and_keeps_the_rest(model):
    def chat(text):
        return quire("chat", *model, "--seed", 1, "--max-tokens", 10, stdin=text)

    result = chat(f"one\n{'x' * 300}\ncaf\udce9\ntwo\n")
    assert result.stderr.count("left out") == 2
    assert result.stdout == chat("one\ntwo\n").stdout


def test_chat_forgets_the_oldest_turns_when_the_context_is_full(model):
    def chat(text):
        return quire("chat", *model, "--seed", 1, "--max-tokens", 10, "--system-prompt", "s", stdin=text)

    result = chat(f"{'a' * 150}\n{'b' * 150}\n")
    assert "oldest 2 messages" in result.stderr
    assert result.stdout == chat("a" * 150).stdout + chat("b" * 150).stdout


def test_ctrl_c_stops_an_answer_and_not_the_chat():
    arguments = command("chat", *SMALL_MACHINE, "--temperature", 0, "--max-tokens", 400)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"Write a very long story about a dragon.\n")
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        rest, _ = process.communicate()
    assert process.returncode == 0
    assert len(rest.split()) < 100


def test_chat_needs_a_template(model):
    (model[0] / "chat_template.jinja").unlink()
    assert "--chat-template" in failure("chat", *model)


def test_bench_reports_both_phases(model):
    text = quire("bench", *model, "--input-len", 40, "--output-len", 8, "--concurrency", 3).stdout
    pattern = r"^(\w+) +(\S+) tokens/s \((\S+) to (\S+)\).* median (\S+) ms, p99 (\S+) ms$"
    lines = re.findall(pattern, text, re.M)
    assert [line[0] for line in lines] == ["prefill", "decode"]
    for _, *figures in lines:
        rate, lowest, highest, median, p99 = map(float, figures)
        assert 0 < lowest <= rate <= highest < float("inf") and 0 <= median <= p99


def test_bench_refuses_what_cannot_run_at_once(model):
    assert "context of 256" in failure("bench", *model)
    assert "--max-num-seqs" in failure(
        "bench", *model, "--input-len", 8, "--concurrency", 3, "--max-num-seqs", 2
    )
