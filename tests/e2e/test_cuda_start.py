"""The self-test and the tuning at a start on CUDA, with the faults of cuda_plant.cpp."""

import os
import re

import pytest
from program import failure, preloading, tiny_model
from serving import serve

pytestmark = pytest.mark.cuda

ENOUGH_TIME = ["--kernel-tuning-seconds", 300]
OWN_KERNELS = ["--matmul-backend", "quire"]
PROMPTS = [list(range(start, start + length)) for start, length in [(1, 8), (30, 5), (60, 11), (90, 1)]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has four shapes of GEMM, each tried at 1, 8 and 12 rows."""
    arguments = tiny_model(tmp_path_factory.mktemp("start") / "model", hidden_size=64, vocab_size=128)
    steps = ["--max-num-seqs", 2, "--max-num-batched-tokens", 12, "--no-enable-prefix-caching"]
    return [*arguments, "--device", "cuda", "--dtype", "bfloat16", *steps]


def planting(cache, **faults):
    variables = {f"PLANT_{name.upper()}": str(value) for name, value in faults.items()}
    return preloading("cuda_plant") | {"XDG_CACHE_HOME": str(cache)} | variables


def start(arguments, env):
    """The fingerprint and the logprobs of prompts alone and together, and the log."""
    with serve(*arguments, env=env) as server:
        replies = [
            server.post("/v1/completions", prompt=prompt, max_tokens=3, echo=True, logprobs=2, seed=1)
            for prompt in [*PROMPTS, PROMPTS]
        ]
        log = server.log()
    assert "has a programmatic dependent launch but no" not in log  # The simulator's warning.
    logprobs = [choice["logprobs"] for reply in replies for choice in reply["choices"]]
    return (replies[0]["system_fingerprint"], logprobs), log


@pytest.fixture(scope="module")
def untuned(model):
    return start(model, {})


@pytest.fixture
def hopper(untuned):
    """Whether the GPU is one. A skip would look like a missing GPU."""
    return "sm90" in untuned[1]


def wins(log):
    found = re.search(r"mma won (\d+), wgmma (\d+), FP8 0 and cuBLASLt (\d+); .* in (\d+) trials", log)
    return dict(zip(["mma", "wgmma", "cublaslt", "refused"], map(int, found.groups()), strict=True))


def test_any_outcome_of_the_timings_gives_the_same_logprobs(model, untuned, hopper, tmp_path):
    records = set()
    for seed in range(2):
        env = planting(tmp_path / str(seed), times=seed, blas=",1,8,12,")
        answers, log = start([*model, *ENOUGH_TIME], env)
        assert answers == untuned[0]
        assert wins(log)["cublaslt"] > 0 and (wins(log)["wgmma"] > 0) == hopper
        assert "Not using" not in log
        [record] = (tmp_path / str(seed) / "quire").iterdir()
        records.add(record.read_text())
    assert len(records) == 2


def test_cublaslt_runs_only_at_row_counts_where_it_gave_our_bits(model, untuned, tmp_path):
    env = planting(tmp_path, blas=",8,")
    answers, log = start([*model, *ENOUGH_TIME, "--matmul-backend", "cublaslt"], env)
    assert answers == untuned[0]
    assert wins(log)["cublaslt"] == 4 and wins(log)["refused"] > 0


def test_the_real_cublaslt_changes_no_bit(model, untuned, tmp_path):
    answers, log = start([*model, *ENOUGH_TIME, "--matmul-backend", "cublaslt"], planting(tmp_path))
    assert answers == untuned[0]
    if "GPUSIM" in os.environ:  # Whose algorithms all sum in other orders than ours.
        assert wins(log)["cublaslt"] == 0 and wins(log)["refused"] > 0


def test_the_record_saves_the_tuning_and_costs_only_time_if_it_is_damaged(model, untuned, tmp_path):
    def tunes(*options):
        answers, log = start([*model, *options], planting(tmp_path, blas=",8,", times=0))
        assert answers == untuned[0]
        return "Tuned" in log

    assert tunes(*ENOUGH_TIME)
    assert not tunes(*ENOUGH_TIME)
    [record] = (tmp_path / "quire").iterdir()
    record.write_text(record.read_text().replace("1 rows", "8 rows", 1))
    assert tunes("--kernel-tuning-seconds", 0.01)


def test_a_record_that_cannot_be_written_draws_a_warning(model, untuned, tmp_path):
    (tmp_path / "quire").touch()
    answers, log = start([*model, *ENOUGH_TIME, *OWN_KERNELS], planting(tmp_path))
    assert answers == untuned[0]
    assert "The next start will tune its kernels again" in log


def test_tuning_that_runs_out_of_time_leaves_the_rest(model, untuned, tmp_path):
    answers, log = start([*model, "--kernel-tuning-seconds", 0.001], planting(tmp_path))
    assert answers == untuned[0]
    assert "of 12 are left for the next start" in log


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ({}, "Not using the wgmma GEMM, which failed its self-test"),
        ({"rows": 8}, "than the portable kernel for 8 rows"),
    ],
    ids=["self-test", "tuner"],
)
def test_a_wrong_wgmma_gemm_is_dropped(model, untuned, hopper, tmp_path, fault, warning):
    for _ in range(2 if hopper else 0):  # The second start has the record.
        env = planting(tmp_path, kernel="multiply_by_tma", times=0, **fault)
        answers, log = start([*model, *ENOUGH_TIME, *OWN_KERNELS], env)
        assert answers == untuned[0]
        assert warning in log


def test_quantized_gemms_are_tuned_and_use_wgmma_only_if_it_gives_their_bits(model, hopper, tmp_path):
    quantized = [*model, "--quantization", "int4", "--max-num-batched-tokens", 40]
    answers, log = start([*quantized, *ENOUGH_TIME], planting(tmp_path / "sound", times=0))
    assert "Not using" not in log and (wins(log)["wgmma"] > 0) == hopper
    env = planting(tmp_path / "wrong", kernel="bricks_by_wgmma")
    others, log = start([*quantized, "--kernel-tuning-seconds", 0.001], env)
    assert others == answers
    assert ("Not using the wgmma GEMM, which failed its self-test" in log) == hopper


def test_on_hopper_a_recorded_fault_of_quantized_wgmma_spares_plain_models(model, hopper, tmp_path):
    if not hopper:
        pytest.skip("only Hopper has wgmma")
    quantized = [*model, "--quantization", "int4", "--max-num-batched-tokens", 40]
    env = planting(tmp_path, kernel="bricks_by_wgmma", rows=40, times=0)
    assert "Not using the wgmma GEMM on this GPU" in start([*quantized, *ENOUGH_TIME], env)[1]
    no_time = ["--kernel-tuning-seconds", 0.001]
    assert "to try again" in start([*quantized, *no_time], env)[1]
    assert "Not using" not in start([*model, *no_time], env)[1]


def test_a_wrong_wgmma_attention_is_dropped_unless_it_was_asked_for(model, untuned, hopper, tmp_path):
    assert ("wgmma attention" in untuned[1]) == hopper
    env = planting(tmp_path, kernel="attend_tasks")
    answers, log = start(model, env)
    assert answers == start([*model, "--attention-backend", "mma"], {})[0]
    assert ("Not using wgmma attention, which failed its self-test" in log) == hopper
    line = failure("serve", *model, "--attention-backend", "wgmma", env=env)
    assert ("wgmma attention failed its self-test" if hopper else "needs a Hopper GPU") in line


@pytest.mark.parametrize(
    ("kernel", "warning"),
    [
        ("multiply_tile", "dependent launch, which failed"),
        ("norm_in", "dependent launch: it changed the results of decodes"),
    ],
)
def test_dependent_launches_that_change_a_result_are_dropped(model, untuned, tmp_path, kernel, warning):
    env = planting(tmp_path, kernel=kernel, overlap=1)
    answers, log = start([*model, *ENOUGH_TIME, *OWN_KERNELS], env)
    assert answers == untuned[0]
    assert log.count(f"Not using {warning}") == ("sm8" not in log)
    assert not re.search("Tuned .*dependent launch", log)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"kernel": "multiply_tile", "rows": 1}, "the portable GEMM failed its self-test"),
        ({"kernel": "sample_rows"}, "sampling failed its self-test"),
        ({"kernel": "attend_wide"}, "mma attention failed its self-test"),
        ({"kernel": "attend_narrow"}, "mma attention failed its self-test"),
        ({"kernel": "merge_partials"}, "differ between prefill and decode"),
    ],
    ids=lambda value: value["kernel"] if isinstance(value, dict) else "",
)
def test_a_wrong_portable_kernel_stops_the_start(model, tmp_path, fault, message):
    assert message in failure("serve", *model, "--attention-backend", "mma", env=planting(tmp_path, **fault))


def test_fp8_arithmetic_is_tuned_without_changing_a_bit_and_dropped_if_it_is_wrong(tmp_path):
    """With this hidden size the norms round their results, and the other inputs have a kernel for it."""
    model = tiny_model(tmp_path / "model", hidden_size=128, vocab_size=128, num_hidden_layers=1)
    model += ["--device", "cuda", "--dtype", "bfloat16", "--quantization", "fp8"]
    model += ["--max-num-seqs", 2, "--max-num-batched-tokens", 12, "--no-enable-prefix-caching"]
    answers, log = start([*model, *ENOUGH_TIME], planting(tmp_path, times=0))
    assert ("GEMMs in FP8" in log) == ("sm90" in log or "sm89" in log)
    if "GEMMs in FP8" not in log:
        return
    assert "FP8 0" not in log
    assert start(model, {})[0] == answers

    # Only the comparison of all tiles has so many rows.
    widened, log = start(model, planting(tmp_path, kernel="multiply_fp8", rows=65))
    assert "Not using FP8 arithmetic, which failed its self-test" in log
    assert widened[0] != answers[0]
    chosen, log = start([*model, "--matmul-backend", "weight-only"], {})
    assert "GEMMs in FP8" not in log and chosen[1] == widened[1]
    prompts = (each[1][2]["token_logprobs"][1 : len(PROMPTS[2])] for each in (answers, widened))
    assert 0 < max(abs(a - b) for a, b in zip(*prompts, strict=True)) < 0.2


def test_a_hybrid_is_tested_and_tuned(tmp_path):
    heads = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
    sizes = {"linear_key_head_dim": 16, "linear_value_head_dim": 24, "hidden_size": 64, "vocab_size": 128}
    layers = {"num_hidden_layers": 2, "full_attention_interval": 2}
    hybrid = tiny_model(tmp_path / "model", model_type="qwen3_5_text", **heads, **sizes, **layers)
    hybrid += ["--device", "cuda", "--dtype", "bfloat16", "--attention-backend", "mma", *OWN_KERNELS]
    hybrid += ["--max-num-seqs", 2, "--max-num-batched-tokens", 12, "--no-enable-prefix-caching"]
    answers, log = start([*hybrid, *ENOUGH_TIME], planting(tmp_path))
    assert "Tuned decodes from 2 rows" in log and "Not using" not in log
    assert answers == start(hybrid, {})[0]
    line = failure("serve", *hybrid, env=planting(tmp_path, kernel="delta_scan"))
    assert "Gated DeltaNet failed its self-test" in line
