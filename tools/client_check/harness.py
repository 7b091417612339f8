"""Scores a small task with lm-eval twice: through Quire, and through transformers."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from cpu_bench.server import log_tail

from .library import KEY, MODEL

TASKS = Path(__file__).with_name("tasks")
METRICS = {"quire_choices": ["acc", "acc_norm"], "quire_answers": ["exact_match"]}
TOLERANCE = 1e-3  # Of a loglikelihood. Both sides are float32, and sum in different orders.


def evaluate(backend: str, options: str) -> tuple[dict[str, float], dict[str, list[Any]]]:
    """The scores, and for each task the model's answer to every request."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "lm_eval", "--model", backend, "--model_args", options]
        command += ["--include_path", ".", "--tasks", ",".join(METRICS), "--device", "cpu"]
        command += ["--batch_size", "8", "--log_samples", "--output_path", folder]
        env = {**os.environ, "OPENAI_API_KEY": KEY, "HF_DATASETS_CACHE": folder, "HF_DATASETS_OFFLINE": "1"}
        result = subprocess.run(command, cwd=TASKS, env=env, capture_output=True, errors="replace")
        assert result.returncode == 0, log_tail(result.stderr)

        def read(pattern: str) -> str:
            (path,) = Path(folder).rglob(pattern)
            return path.read_text(encoding="utf-8")

        results = json.loads(read("results_*.json"))["results"]
        scores = {name: results[task][f"{name},none"] for task in METRICS for name in METRICS[task]}
        answers = {}
        for task in METRICS:
            samples = map(json.loads, read(f"samples_{task}_*.jsonl").splitlines())
            answers[task] = [answer for sample in samples for answer in sample["filtered_resps"]]
        return scores, answers


def same_scores_as_transformers(url: str) -> None:
    scores, answers = evaluate("local-completions", f"model={MODEL},base_url={url}/v1/completions")
    hf_scores, hf_answers = evaluate("hf", f"pretrained={MODEL},dtype=float32")
    pairs = list(zip(answers["quire_choices"], hf_answers["quire_choices"], strict=True))
    difference = max(abs(float(ours[0]) - float(theirs[0])) for ours, theirs in pairs)
    print(f"  Quire {scores}\n  transformers {hf_scores}")
    print(f"  largest difference among {len(pairs)} loglikelihoods: {difference:.1e}")
    assert scores == hf_scores
    assert difference < TOLERANCE
    assert all(ours[1] == theirs[1] for ours, theirs in pairs), "they differ on which choices are greedy"
    assert answers["quire_answers"] == hf_answers["quire_answers"]
