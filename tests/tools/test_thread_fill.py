"""The CPU backend's tasks keep many threads busy at the shapes of real models."""

import subprocess

from serving import QUIRE, ROOT


def test_prompts_and_batches_leave_under_a_fifth_of_the_threads_idle():
    models = [ROOT / "models" / name for name in ("llama-3-8b", "llama-3.2-1b", "gpt-oss-20b", "qwen3.5-27b")]
    command = [QUIRE.with_name("thread-fill"), "avx512", *models]
    _, *lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    fills = {line: [int(word) for word in line.split()[-3:]] for line in lines}
    large = [line for line in lines if "decode, 1 x" not in line and "norms" not in line]
    assert len(large) > 9 * len(models)
    assert [line for line in large if min(fills[line][:2]) < 80] == []
    assert [line for line in large if fills[line][2] < 80 and "attention" not in line] == []
