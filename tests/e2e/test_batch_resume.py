"""quire batch, broken off and resumed, and cut into shards."""

import json
import os
import random
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from byte_tokenizer import save_byte_tokenizer
from program import command, failure, quire, tiny_model
from serving import QUIRE

RELEASED = Path(__file__).parent / "released"


def make_rows(count):
    """Sampled requests that finish out of order, with broken rows and repeated ids among them."""
    rows = [
        json.dumps(
            {"custom_id": f"id{i // 2 if i % 7 == 6 else i}", "prompt": "é", "max_tokens": 1 + i * 5 % 9}
        )
        for i in range(count)
    ]
    rows[4] = '{"prompt": "cut'
    return "\n".join(rows) + "\n"


def answers(output):
    """All that is the same in every run, in the order of the rows."""
    assert output.endswith(b"\n")
    lines = [json.loads(line) for line in output.removeprefix(b"\xef\xbb\xbf").splitlines() if line]
    for line in lines:
        for key in ("id", "created"):
            line["response"]["body"].pop(key, None)
    return sorted(lines, key=lambda line: int(line["id"].split("_")[2]))


class Job:
    def __init__(self, folder, rows):
        self.model = tiny_model(folder / "model")
        self.input, self.output = folder / "in.txt", folder / "out.jsonl"
        self.input.write_text(rows)
        self.run()  # With no output yet, it starts.
        self.whole = self.output.read_bytes()
        self.answers = answers(self.whole)

    def arguments(self, *flags, piped=False):
        source = "-" if piped else self.input
        return [
            "batch",
            *self.model,
            "--max-num-seqs",
            4,
            "-i",
            source,
            "-o",
            self.output,
            "--resume",
            *flags,
        ]

    def run(self, *flags, piped=False):
        return quire(
            *self.arguments(*flags, piped=piped), stdin=self.input.read_text() if piped else ""
        ).stderr

    def refusal(self, *flags, piped=False):
        before = self.output.read_bytes()
        line = failure(*self.arguments(*flags, piped=piped), stdin=self.input.read_text() if piped else "")
        assert self.output.read_bytes() == before
        return line

    def is_whole(self):
        return answers(self.output.read_bytes()) == self.answers


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, make_rows(30))


def test_an_output_cut_anywhere_ends_like_an_unbroken_one(job):
    codes = {line["error"] and line["error"]["code"] for line in job.answers}
    assert codes == {None, "duplicate_custom_id", "invalid_json_line"}
    chance = random.Random(1)
    line_end = job.whole.index(b"\n", 3000)
    cuts = [0, 1, line_end, line_end + 1, len(job.whole), *chance.sample(range(len(job.whole)), 11)]
    for turn, cut in enumerate(cuts):
        job.output.write_bytes(job.whole[:cut] + b"\0" * chance.choice([0, 0, 4096]))
        job.run(piped=turn % 2 == 1)
        assert job.is_whole(), cut
        assert job.output.read_bytes().startswith(job.whole[: job.whole.rfind(b"\n", 0, cut) + 1])


def test_an_editor_may_have_saved_the_files(job):
    kept = b"\xef\xbb\xbf" + b"\r\n\r\n".join(job.whole.splitlines()[::2])
    job.output.write_bytes(kept)
    job.input.write_text("\ufeff" + job.input.read_text().replace("\n", "\r\n\n").rstrip())
    assert "100% of 15 rows" in job.run()
    assert job.is_whole() and job.output.read_bytes().startswith(kept)


def test_a_job_survives_signals(tmp_path):
    job = Job(tmp_path, make_rows(120))
    job.output.unlink()
    rows = job.input.read_bytes().splitlines(keepends=True)
    for turn, number in enumerate([signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGKILL], 1):
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command(*job.arguments(piped=True)), **pipes, bufsize=0) as process:
            process.stdin.write(b"".join(rows[: 28 * turn]))  # The pipe stays open, so the job cannot end.
            while not job.output.exists() or job.output.read_bytes().count(b"\n") < 28 * (turn - 1) + 1:
                assert process.poll() is None, process.stderr.read()
            process.send_signal(number)
            log = process.stderr.read().decode()
        if number != signal.SIGKILL:
            assert process.returncode == 1 and re.search("stopped by a signal.*--resume", log)
    job.run()
    assert job.is_whole()


@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ("one\ntwo words\nthree\n", 0),
        ("id,prompt\na,one\nb,two words\nc,three\n", 0),
        ("prompt,id\none,a\nb,two words\nthree,c\n", 0),
        ("prompt,id\none,a\ntwo words,b\nthree,c\n", 1),
        ('id,prompt\na,one\nb,"two words"\nc,three\n', 1),
        ('{"prompt": "one"}\n{"prompt": "two words"}\n{"prompt": "three"}\n', 1),
    ],
)
def test_a_row_that_a_dying_pipe_cut_short_is_answered_again(tmp_path, rows, status):
    job = Job(tmp_path, rows)
    job.output.unlink()
    quire(*job.arguments(piped=True), stdin=rows[: rows.index("ords")], status=status)
    assert len(answers(job.output.read_bytes())) == 2 - status
    job.run(piped=True)
    assert job.is_whole()


def test_a_table_that_a_job_began_to_read_as_lines_goes_on_so(tmp_path):
    job = Job(tmp_path, "id,prompt\na,b\n")
    assert [line["custom_id"] for line in job.answers] == ["a"]
    job.output.unlink()
    job.run("--input-format", "text")
    as_lines = answers(job.output.read_bytes())
    job.output.write_bytes(job.output.read_bytes()[:-9])
    assert "looks like a table" in job.run()
    assert answers(job.output.read_bytes()) == as_lines and len(as_lines) == 2


def test_without_locks_a_second_job_repeats_no_row(job):
    job.output.unlink()
    env = {
        **os.environ,
        "LD_PRELOAD": f"{QUIRE.parent}/tests/batch/libno_locks.so:{os.environ.get('LD_PRELOAD', '')}",
    }
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    arguments = command(*job.arguments("--input-format", "jsonl", piped=True))
    with subprocess.Popen(arguments, **pipes, env=env, bufsize=0) as first:
        first.stderr.readline()  # It logs once it has its output.
        quire(*job.arguments(), env=env)
        assert b"another job or program" in first.communicate(job.input.read_bytes())[1]
    assert first.returncode == 1 and job.is_whole()


def test_a_job_survives_a_full_disk(job):
    job.output.unlink()
    for size in (100, 5000, 12000):
        limit = {"preexec_fn": lambda size=size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}
        assert re.search("File too large.*--resume", failure(*job.arguments(), **limit))
    assert 0 < len(answers(job.output.read_bytes())) < 30
    job.run()
    assert job.is_whole()


@pytest.mark.parametrize("piped", [False, True])
def test_another_input_is_refused_before_a_byte_changes(job, piped):
    job.output.write_bytes(
        b"".join(line + b"\n" for line in job.whole.splitlines() if b"_req_2_" not in line) + b"{"
    )
    rows = job.input.read_text()
    job.input.write_text(rows.replace("id29", "id30"))
    assert "another input: row 30 of" in job.refusal("--force-resume", piped=piped)
    job.input.write_text(make_rows(29))
    assert "has only 29" in job.refusal(piped=piped)
    job.input.write_text(rows.replace('"id1"', '"id2"'))  # The third row would now be a repeat.
    assert "row 3 of" in job.refusal(piped=piped)

    job.input.write_text(make_rows(31))
    job.run(piped=piped)
    assert answers(job.output.read_bytes())[:-1] == job.answers


def test_whatever_would_change_the_text_is_refused(tmp_path):
    job = Job(tmp_path, "a" * 250 + "\n")
    template = tmp_path / "other.jinja"
    template.write_text("{{ messages[0].content }}")
    for flags, cause in [
        (["--seed", 3], "seed was unset and is 3"),
        (["--temperature", 0.5], "temperature was"),
        (["--max-tokens", 2], "max_tokens was"),
        (["--chat"], "chat was"),
        (["--input-format", "jsonl"], 'input_format was "text" and is "jsonl"'),
        (["--max-model-len", 255], "max_model_len was 256 and is 255"),
        (["--dtype", "float16"], "fingerprint was"),
        (["--served-model-name", "x"], "served_model_name was"),
        (["--chat-template", template], "chat_template was"),
        (["--default-chat-template-kwargs", '{"a": 1}'], "chat_template was"),
        (["--reasoning-parser", "qwen3"], "chat_template was"),
    ]:
        assert cause in job.refusal(*flags)
    for text in ['{"top_k": 5}', '{"eos_token_id": 7}']:
        (job.model[0] / "generation_config.json").write_text(text)
        assert "generation_config was" in job.refusal()
    (job.model[0] / "generation_config.json").unlink()

    job.model[0] = job.model[0].rename(tmp_path / "moved")
    job.run("--seed", 0, "--block-size", 16, "--no-enable-prefix-caching")
    job.input.write_text(job.input.read_text() + "b\n")
    assert "max_tokens was unset" in job.run("--force-resume", "--max-tokens", 1)
    assert [line["settings"].get("max_tokens") for line in answers(job.output.read_bytes())] == [None, 1]


def test_another_tokenizer_is_refused(job):
    save_byte_tokenizer(job.model[0])
    assert "tokenizer was" in job.refusal()
    job.output.unlink()
    job.run()
    for name, text in [
        ("tokenizer_config.json", '{"add_bos_token": false, "eos_token": "a"}'),
        (
            "tokenizer.json",
            (job.model[0] / "tokenizer.json")
            .read_text()
            .replace('"add_prefix_space": false', '"add_prefix_space": true'),
        ),
    ]:
        (job.model[0] / name).write_text(text)
        assert "tokenizer was" in job.refusal()
        job.output.unlink()
        job.run()


def test_only_a_jobs_own_file_is_resumed(job):
    assert "not both" in job.refusal("--overwrite")
    for output in ("-", "/dev/null"):
        assert "regular file" in job.refusal("-o", output)
    job.output.write_text("my notes")
    assert "line 1 is not an answer" in job.refusal()


def test_a_job_whose_rows_all_failed_still_fails_when_resumed(job):
    job.output.unlink()
    job.input.write_text('{"prompt": 1}\n')
    assert "every row failed" in failure(*job.arguments())
    assert "every row failed" in job.refusal()


def test_shards_resume_by_themselves_and_add_up_to_one_run(job):
    outputs = []
    for index in range(4):
        job.output.unlink()
        assert f"100% of {8 if index < 2 else 7} rows" in job.run("--shard", f"{index}/4")
        job.output.write_bytes(job.output.read_bytes()[:2500])
        assert f"not in shard {(index + 1) % 4}/4" in job.refusal("--shard", f"{(index + 1) % 4}/4")
        job.run("--shard", f"{index}/4", piped=index % 2 == 1)
        outputs.append(job.output.read_bytes())
    assert answers(b"".join(outputs)) == job.answers

    job.output.write_bytes(b"".join(outputs[1:]))  # One run without --shard makes up for a lost shard.
    job.run()
    assert job.is_whole()
    job.output.unlink()
    job.run("--shard", "30/31")
    assert job.output.read_bytes() == b""
    assert "every row failed" in failure(*job.arguments("--shard", "4/31"))


def test_an_output_of_an_earlier_release_is_resumed(tmp_path):
    job = Job(tmp_path, (RELEASED / "batch_input.jsonl").read_text())
    stored = (RELEASED / "batch_output.jsonl").read_bytes()
    job.output.write_bytes(stored)
    assert "Resuming after 3 answered and 3 failed" in job.run("--force-resume")
    assert job.output.read_bytes() == stored

    job.output.write_bytes(stored[:-9])
    assert re.search("fingerprint was unset.*--force-resume", job.refusal())
    assert "Resuming after 2 answered and 3 failed" in job.run("--force-resume")
    assert [line["id"] for line in answers(job.output.read_bytes())] == [line["id"] for line in job.answers]
