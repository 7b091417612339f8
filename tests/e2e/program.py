"""Runs the real program to its end, on a model small enough to start at once."""

import json
import os
import subprocess

from serving import NO_TUNING, QUIRE, TIMEOUT_SECONDS

SMALL_MACHINE = ["--device", "cpu", "--threads", 1, "--kv-cache-memory-bytes", "16M", *NO_TUNING]
TINY_CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 256,
    "tie_word_embeddings": True,
    "eos_token_id": None,
}


def tiny_model(folder, **config):
    """The arguments for random weights with no end token, whose tokens are bytes."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG | config))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }};{% endfor %}")
    return [folder, "--load-format", "dummy", *SMALL_MACHINE]


def tiny_encoder(folder, labels=0, **config):
    """The options of a random BERT whose tokens are bytes. It embeds, or with `labels` it classifies."""
    folder.mkdir()
    head = {"architectures": ["BertForSequenceClassification" if labels else "BertModel"]}
    if labels:
        head["id2label"] = {str(index): f"L{index}" for index in range(labels)}
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG | {"model_type": "bert"} | head | config))
    return {"model": str(folder), "load_format": "dummy", "served_model_name": folder.name}


def extra_models(*entries):
    return [f"--extra-model={json.dumps(entry)}" for entry in entries]


def preloading(library):
    """The environment for one of this folder's libraries that stand between the program and CUDA."""
    return {"LD_PRELOAD": f"{QUIRE.parent}/tests/e2e/lib{library}.so:{os.environ.get('LD_PRELOAD', '')}"}


def cuda_fault_env(trigger):
    """With it, CUDA fails once the file `trigger` exists. See cuda_fault.cpp."""
    return preloading("cuda_fault") | {"CUDA_FAULT_TRIGGER": str(trigger)}


def command(*arguments):
    return [QUIRE, *map(str, arguments)]


def quire(*arguments, status=0, stdin="", env=None, **options):
    """Runs `quire ARGUMENTS`, with `env` added to its environment. It must exit with `status`."""
    result = subprocess.run(
        command(*arguments),
        input=stdin,
        env={**os.environ, **(env or {})},
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        timeout=TIMEOUT_SECONDS,
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def failure(*arguments, **options):
    """The one line that a failing run ends with."""
    result = quire(*arguments, status=1, **options)
    assert result.stdout == ""
    line = result.stderr.splitlines()[-1]
    assert line.startswith("quire: "), result.stderr
    return line
