"""Runs guidellm as its users do."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from cpu_bench.server import log_tail

from .library import KEY, MODEL

REQUESTS, OUTPUT_TOKENS = 6, 16


def guidellm_measures_chat(url: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "guidellm", "run", "--disable-progress"]
        command += ["--backend", f"kind=openai_http,target={url},api_key={KEY},model={MODEL}"]
        command += [
            "--profile",
            "kind=concurrent,streams=2",
            "--constraint",
            f"kind=max_requests,count={REQUESTS}",
        ]
        command += ["--data", f"kind=synthetic_text,prompt_tokens=64,output_tokens={OUTPUT_TOKENS}"]
        command += ["--output", "kind=json,path=report.json"]
        result = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        assert result.returncode == 0, log_tail(result.stderr)
        (benchmark,) = json.loads(Path(folder, "report.json").read_text())["benchmarks"]
    assert benchmark["metrics"]["request_totals"]["successful"] == REQUESTS
    assert benchmark["metrics"]["output_token_count"]["successful"]["mean"] == OUTPUT_TOKENS
