"""quire bench --profile and --limits."""

import json
import re

import pytest
from program import failure, quire, tiny_model

QKV, REST_OF_LAYER, LM_HEAD = 3 * 32 * 32, 32 * 32 + 3 * 32 * 64, 256 * 32  # The tiny model's weights.


@pytest.fixture
def model(tmp_path, device):
    return [*tiny_model(tmp_path / "model"), "--device", device, "--kernel-tuning-seconds", 0.1]


def profile_tables(text):
    """{phase: (steps, rows, {kernel: figures})}"""
    tables = re.findall(r"^(\w+): (\d+) step\(s\) of (\S+) rows\n.*\n((?:  .*\n)+)", text, re.M)
    return {
        phase: (
            int(steps),
            float(rows),
            {
                line[:22].strip(): list(map(float, line[22:].replace("%", "").split()))
                for line in body.splitlines()
            },
        )
        for phase, steps, rows, body in tables
    }


def test_the_profile_accounts_for_each_phase_by_kernel(model, device):
    load = ["--input-len", 40, "--output-len", 8, "--concurrency", 3, "--rounds", 2]
    queue = ["--max-num-seqs", 3, "--waiting", 5]
    text = quire("bench", *model, *load, *queue, "--profile").stdout
    tables = profile_tables(text)
    # Neither the warm-up, nor the step that takes up the cached prompts, nor a waiting prompt counts.
    assert {phase: table[:2] for phase, table in tables.items()} == {"prefill": (2, 120), "decode": (14, 3)}
    head = {"cpu": "LM head", "cuda": "LM head and sampling"}[device]
    for _, _, kernels in tables.values():
        assert kernels.pop("all")[1] == 100
        assert sum(figures[1] for figures in kernels.values()) == pytest.approx(100, abs=0.1)
        assert all(figures[1] >= 0 for figures in kernels.values())
        rated = [name for name, figures in kernels.items() if len(figures) == 6]
        assert rated == ["QKV GEMM", "output GEMM", "gate and up GEMM", "down GEMM", "attention", head]
        assert all(kernels[name][1] > 0 for name in [*rated, "norms"])
    assert tables["prefill"][2]["between steps"][0] == 0  # An idle engine's time is not counted.
    assert "nan" not in text and "inf" not in text
    assert ("graphs or any overlap" in text) == ("TFLOP/s" in text) == (device == "cuda")


def test_the_limits_give_the_sizes_of_the_model(model, device):
    limits = json.loads(quire("bench", *model, "--limits").stdout)
    weights = QKV + REST_OF_LAYER + LM_HEAD
    element_bytes = {"cpu": 4, "cuda": 2}[device]
    assert limits["step_bytes"]["none"] == element_bytes * weights
    assert limits["step_bytes"]["int8"] == weights * 34 // 32
    assert limits["operations_per_token"] == 2 * QKV
    assert limits["further_operations_per_output"] == 2 * (REST_OF_LAYER + LM_HEAD)
    assert limits["cache_bytes_per_token"] == 2 * 32 * element_bytes
    assert limits["threads"] == 1 if device == "cpu" else re.search(r", sm\d+$", limits["gpu"])
    rates = [value for name, value in limits.items() if name.endswith("_per_second")]
    assert len(rates) == {"cpu": 3, "cuda": 2}[device] and all(0 < rate < 1e16 for rate in rates)


def test_the_limits_count_shared_kv_once(tmp_path):
    layers = {"num_hidden_layers": 3, "layer_types": ["full_attention"] * 3, "num_kv_shared_layers": 2}
    heads = {"num_key_value_heads": 1, "global_head_dim": 16, "hidden_size_per_layer_input": 0}
    model = tiny_model(tmp_path / "model", model_type="gemma4_text", **layers, **heads)
    limits = json.loads(quire("bench", *model, "--limits").stdout)
    assert limits["cache_bytes_per_token"] == 2 * 16 * 4


def test_a_queue_that_would_not_wait_and_a_profile_of_several_gpus_are_refused(tmp_path):
    model = tiny_model(tmp_path / "model")
    assert "--max-num-seqs to 1" in failure("bench", *model, "--input-len", 8, "--waiting", 1)
    assert "times one GPU" in failure("bench", *model, "--profile", "--tensor-parallel-size", 2)
