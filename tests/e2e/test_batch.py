"""quire batch, from its input to its output."""

import csv
import gzip
import io
import json
import os
import random
import subprocess

import pytest
from program import SMALL_MACHINE, command, failure, quire, tiny_model
from serving import TIMEOUT_SECONDS


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "model")


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parse(output):
    """The output's lines, in the order of their rows."""
    lines = [json.loads(line) for line in output.split("\n")[:-1]]
    return sorted(lines, key=lambda line: int(line["id"].split("_")[2]))


def batch(text, *arguments):
    return parse(quire("batch", *arguments, "-i", "-", "-o", "-", stdin=text).stdout)


def choices(lines):
    return [line["response"]["body"]["choices"] for line in lines]


def test_each_kind_of_row_gets_the_servers_answer(server, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Name a colour."}], "max_tokens": 6}
    completion = {"prompt": "The sea is", "max_tokens": 6, "n": 2, "logprobs": 1}
    rows = jsonl(
        {"custom_id": "first", "method": "POST", "url": "/v1/chat/completions", "body": {**chat, "seed": 9}},
        completion,
        {**chat, "stream": True, "stream_options": {"include_usage": True}},
    )
    (tmp_path / "in.jsonl").write_text(rows)
    result = quire("batch", *SMALL_MACHINE, "-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl")
    assert result.stdout == ""
    assert "100% of 3 rows" in result.stderr and "3 answered and 0 failed" in result.stderr

    lines = parse((tmp_path / "out.jsonl").read_text())
    assert [(line["custom_id"], line["error"]) for line in lines] == [
        ("first", None),
        ("2", None),
        ("3", None),
    ]
    assert choices(lines) == [
        server.post("/v1/chat/completions", **chat, seed=9)["choices"],
        server.post("/v1/completions", **completion, seed=2)["choices"],
        server.post("/v1/chat/completions", **chat, seed=3)["choices"],
    ]


def test_plain_prompts_are_seeded_by_their_row(model):
    flags = [*model, "--max-tokens", 20]
    plain = choices(batch("\ufeff{a}\r\n\r\n{a}", *flags))
    assert plain == choices(batch(jsonl({"prompt": "{a}", "seed": 1}, {"prompt": "{a}", "seed": -1}), *flags))
    others = choices(batch("{a}\n{a}\n", *flags, "--seed", 1))
    assert len({choice["text"] for (choice,) in plain + others}) == 4
    (listed,) = choices(batch(jsonl({"prompt": ["{a}", "{a}"]}), *flags))
    assert listed[0] == plain[0][0] and listed[1]["text"] not in (listed[0]["text"], plain[1][0]["text"])

    as_message = jsonl({"messages": [{"role": "user", "content": "a"}]})
    assert choices(batch("a", *flags, "--chat")) == choices(batch(as_message, *flags))
    assert choices(batch(jsonl({"prompt": "a"}), *flags, "--chat")) == choices(batch(as_message, *flags))


@pytest.mark.parametrize(("name", "dialect"), [("a.csv", "excel"), ("a.tsv.gz", "excel-tab"), ("-", "unix")])
def test_a_table_gets_the_answers_of_its_prompts(model, tmp_path, name, dialect):
    chance = random.Random(1)
    prompts = [
        "".join(["a", *chance.choices(' ,;\t"\né', k=6)][:: chance.choice([1, -1])]) for _ in range(60)
    ]
    if dialect == "excel-tab":  # A cell whose lines have tabs could be several rows, and is refused.
        prompts = [prompt.replace("\t", " ") if "\n" in prompt else prompt for prompt in prompts]
    records = [(f"q{i % 59}", prompt) for i, prompt in enumerate(prompts)]
    csv.writer(table := io.StringIO(), dialect).writerows([("id", "question"), *records])
    data = table.getvalue().encode("utf-8-sig")
    flags = [*model, "--max-tokens", 4]
    (tmp_path / name).write_bytes(
        gzip.compress(data[:99]) + gzip.compress(data[99:]) if "gz" in name else data
    )
    source = {"cwd": tmp_path, "stdin": table.getvalue()}
    lines = parse(
        quire("batch", *flags, "--prompt-column", "question", "-i", name, "-o", "-", **source).stdout
    )
    wanted = batch(jsonl(*({"custom_id": key, "prompt": prompt} for key, prompt in records)), *flags)
    assert [line["custom_id"] for line in lines] == [key for key, _ in records]
    assert choices(lines[:-1]) == choices(wanted[:-1]) and lines[-1]["error"]["code"] == "duplicate_custom_id"
    assert "--prompt-column" in failure("batch", *flags, "-i", name, "-o", "-", **source)


def test_gzip_is_read_whole_or_refused(model, tmp_path):
    source, output = tmp_path / "in.gz", tmp_path / "out"
    data = gzip.compress(b"a\n" + b"\n" * 300_000 + b"b")
    source.write_bytes(data)
    quire("batch", *model, "--max-tokens", 1, "-i", source, "-o", output)
    answered = output.read_text()
    assert choices(parse(answered)) == choices(batch("a\nb\n", *model, "--max-tokens", 1))
    for damaged, cause in [
        (data[:-1], "cut short"),
        (data[:-5] + b"xxxxx", "damaged"),
        (gzip.compress(b"PAR1\x15\x04"), "Parquet"),
    ]:
        source.write_bytes(damaged)
        assert cause in failure("batch", *model, "-i", source, "-o", output, "--overwrite")
    assert output.read_text() == answered


def test_closed_standard_streams_do_no_harm(model, tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out"
    source.write_text("a\nb\n")

    def status(closed, *files, **streams):
        arguments = command("batch", *model, "--max-tokens", 1, "--overwrite", *files)
        closing = {"preexec_fn": lambda: [os.close(number) for number in closed]}
        return subprocess.run(arguments, **closing, **streams, timeout=TIMEOUT_SECONDS).returncode

    unread, log = os.pipe()
    os.close(unread)
    for closed, streams in [([0, 1, 2], {}), ([1, 2], {}), ([], {"stderr": log})]:
        assert status(closed, "-i", source, "-o", output, **streams) == 0
        assert len(parse(output.read_text())) == 2
    assert status([], "-i", source, "-o", "-", stdout=log) == 1
    os.close(log)
    for name in ("-", "/dev/stdout"):
        assert status([1], "-i", source, "-o", name) == 1
    assert status([0], "-i", "-", "-o", output) == 1
    assert len(parse(output.read_text())) == 2


def test_a_job_whose_output_was_replaced_fails(model, tmp_path):
    output = tmp_path / "out"
    arguments = command("batch", *model, "-i", "-", "-o", output, "--input-format", "text")
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        process.stderr.readline()  # It logs once it has its output.
        output.unlink()
        output.touch()
        assert b"changed, moved or removed" in process.communicate(b"a\n")[1]
    assert process.returncode == 1


def test_bad_rows_get_error_lines_and_the_rest_go_on(model):
    text = '{"prompt": "cut\n{"prompt": "caf\udce9"}\n' + jsonl(
        {"custom_id": "a", "prompt": "a"},
        {"custom_id": "a", "prompt": "again"},
        {"custom_id": "long", "prompt": "x" * 300},
        {"custom_id": "other", "prompt": "a", "model": "gpt-4o"},
        {"custom_id": ["a"], "prompt": "a"},
        [1, 2],
        {"custom_id": 42, "prompt": "a"},
    )
    lines = batch(text, *model)
    assert [
        (line["custom_id"], line["response"]["status_code"], line["error"] and line["error"]["code"])
        for line in lines
    ] == [
        ("1", 400, "invalid_json_line"),
        ("2", 400, "invalid_json_line"),
        ("a", 200, None),
        ("a", 400, "duplicate_custom_id"),
        ("long", 400, "context_length_exceeded"),
        ("other", 404, "model_not_found"),
        ("7", 400, "invalid_request_error"),
        ("8", 400, "invalid_json_line"),
        ("42", 200, None),
    ]


def test_a_job_fails_if_every_row_does(model, tmp_path):
    rows = jsonl({"model": "another", "prompt": "a"})
    assert "every row failed" in failure("batch", *model, "-i", "-", "-o", tmp_path / "out", stdin=rows)
    assert parse((tmp_path / "out").read_text())[0]["response"]["status_code"] == 404


def test_a_prompt_that_is_not_utf8_fails_alone(model):
    lines = batch("caf\udce9\ncafé\n", *model, "--max-tokens", 1)
    assert "UTF-8" in lines[0]["error"]["message"] and lines[1]["error"] is None


def test_answers_do_not_depend_on_how_many_rows_run_at_once(model):
    text = jsonl(*({"prompt": f"row {i}", "max_tokens": 1 + i % 17} for i in range(100)))
    alone, crowded = (batch(text, *model, "--max-num-seqs", count) for count in (1, 32))
    assert [line["custom_id"] for line in crowded] == [str(i + 1) for i in range(100)]
    assert choices(alone) == choices(crowded)


def test_a_pipe_is_answered_while_it_is_open(model):
    arguments = command("batch", *model, "-i", "-", "-o", "-")
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for piece, number in [(b'{"prompt": "a"}\n{"prom', "1"), (b'pt": "b"}\n', "2")]:
            process.stdin.write(piece)
            line = json.loads(process.stdout.readline())
            assert (line["custom_id"], line["error"]) == (number, None)
    assert process.returncode == 0


def test_nothing_is_overwritten_unasked(model, tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.jsonl"
    source.write_text("a\n")
    old = "old\n" * 1000
    output.write_text(old)
    files = ["-i", source, "-o", output]

    assert "--resume, or replace it with --overwrite" in failure("batch", *model, *files)
    assert "no such folder" in failure("batch", tmp_path / "typo", *files, "--overwrite")
    assert "No such file" in failure("batch", *model, "-i", tmp_path / "typo", "-o", output, "--overwrite")
    assert "is the input" in failure("batch", *model, "-i", source, "-o", source, "--overwrite")
    assert (source.read_text(), output.read_text()) == ("a\n", old)

    quire("batch", *model, *files, "--overwrite")
    assert [line["custom_id"] for line in parse(output.read_text())] == ["1"]


def test_two_jobs_cannot_share_an_output(model, tmp_path):
    arguments = ["batch", *model, "-i", "-", "-o", tmp_path / "out", "--input-format", "text", "--overwrite"]
    with subprocess.Popen(command(*arguments), stdin=subprocess.PIPE, stderr=subprocess.PIPE) as first:
        first.stderr.readline()  # It logs once it has its output.
        assert "another job" in failure(*arguments)
        first.communicate()
    assert first.returncode == 0
