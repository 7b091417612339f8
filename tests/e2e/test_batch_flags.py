"""The options that a batch job gives its rows, and the columns that it carries along."""

import json

from program import failure, quire, tiny_model

SAMPLING = {"top_p": 0.9, "top_k": 30, "min_p": 0.01, "repetition_penalty": 1.2, "frequency_penalty": 0.5}
FLAGS = [f"--{key}={value}" for key, value in SAMPLING.items()]


def lines_of(text):
    return sorted(map(json.loads, text.splitlines()), key=lambda line: line["custom_id"])


def choices_of(lines):
    return [line["response"]["body"]["choices"] for line in lines]


def test_flags_give_the_answers_of_rows_that_spell_them_out_and_run_alone(tmp_path):
    model = tiny_model(tmp_path / "model")
    table, output = tmp_path / "in.csv", tmp_path / "out.jsonl"
    table.write_bytes(b"prompt,gold\r\nOne,1\r\nTwo,caf\xc3\xa9\r\n")
    job = ["batch", *model, "-i", table, "-o", output, "--resume", *FLAGS]
    quire(*job, "--system-prompt", "Be brief.", "--stop", "zz")
    lines = lines_of(output.read_text())
    assert [line["columns"] for line in lines] == [{"gold": "1"}, {"gold": "café"}]

    system = {"role": "system", "content": "Be brief."}
    rows = [
        {"messages": [system, {"role": "user", "content": text}], "stop": "zz"} for text in ("One", "Two")
    ]

    def answers(fields):
        text = "".join(json.dumps(row | fields) + "\n" for row in rows)
        result = quire("batch", *model, "--max-num-seqs", 1, "-i", "-", "-o", "-", stdin=text)
        return choices_of(lines_of(result.stdout))

    assert choices_of(lines) == answers(SAMPLING) != answers({})
    refusal = failure(*job, "--system-prompt", "Be long.", "--top-k", 31)
    assert all(f"{key} was" in refusal for key in ("stop", "system_prompt", "top_k"))
