"""The program on two GPUs. Dense results are checked in tests/backend/cuda/parallel_test.cpp."""

import os
from pathlib import Path

import pytest
import torch
from families import save_variant
from logprobs import RANDOM_TOKENS, quire_logprobs, transformers_logprobs
from program import cuda_fault_env, failure, preloading, tiny_model
from serving import serve

pytestmark = pytest.mark.multi_gpu


@pytest.fixture
def model(tmp_path):
    arguments = tiny_model(tmp_path / "model", max_position_embeddings=65536)
    return [*arguments, "--device", "cuda", "--dtype", "bfloat16", "--max-num-seqs", 2]


@pytest.mark.parametrize("gpus", [1, 2])
def test_nccl_is_loaded_only_for_several_gpus(model, gpus):
    preloaded = [name for name in os.environ.get("LD_PRELOAD", "").split(":") if "nccl" not in name]
    with serve(*model, "-tp", gpus, env={"LD_PRELOAD": ":".join(preloaded)}) as server:
        assert server.post("/v1/completions", prompt="a", max_tokens=2)["usage"]["completion_tokens"] == 2
        assert ("libnccl" in Path(f"/proc/{server.process.pid}/maps").read_text()) == (gpus == 2)
        assert ("on 2 x CUDA (" in server.log()) == (gpus == 2)


def test_too_few_gpus_are_refused(model):
    line = failure("generate", *model, "-tp", 2, "--prompt", "a", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert "--tensor-parallel-size is 2, but CUDA shows only 1 GPU" in line


def test_tuning_changes_no_bit_and_leaves_no_gpu_waiting(model, tmp_path):
    def answer(seconds):
        arguments = [*model, "-tp", 2, "--max-num-batched-tokens", 8, "--kernel-tuning-seconds", seconds]
        with serve(*arguments, env={"XDG_CACHE_HOME": str(tmp_path)}) as server:
            reply = server.post("/v1/completions", prompt="abc", max_tokens=3, logprobs=2, seed=1)
            assert ("Tuned decodes from 2 rows" in server.log()) == (seconds > 1)
        return reply["choices"], reply["system_fingerprint"]

    assert answer(0) == answer(0.2) == answer(300)


def test_a_deadlock_of_the_graphs_stops_the_start(model):
    line = failure("serve", *model, "-tp", 2, env=preloading("cuda_plant") | {"PLANT_IDLE_GPU": "1"})
    assert "did not finish their first graph (--enforce-eager" in line and "no answer after 20 s" in line


@pytest.mark.parametrize("gpu", [0, 1])
def test_a_failed_gpu_ends_the_requests_and_the_server(model, tmp_path, gpu):
    env = cuda_fault_env(tmp_path / "fault") | {"CUDA_FAULT_GPU": str(gpu)}
    body = {"prompt": "a", "max_tokens": 60_000, "temperature": 0, "stream": True}
    with serve(*model, "-tp", 2, env=env, status=1) as server:
        with server.http.stream("POST", "/v1/completions", json=body) as reply:
            events = filter(None, reply.iter_lines())
            next(events)
            (tmp_path / "fault").touch()
            *_, error, _ = events
        assert f"the engine has failed: GPU {gpu}: CUDA failed to launch" in error
        assert server.process.wait(60) == 1
        assert server.log().splitlines()[-1].startswith("quire: the server has stopped because the engine")


# A median, since a router's near ties fall either way.
@pytest.mark.parametrize("name", ["qwen3.5-moe", "gemma4-e", "gemma4-moe", "gpt-oss"])
def test_each_kind_of_layer_is_split_rightly(tmp_path, name):
    tokens = RANDOM_TOKENS[:60]
    wanted = transformers_logprobs(save_variant(tmp_path, name), tokens, torch.float32)
    got = quire_logprobs(
        tmp_path, tokens, "--device", "cuda", "--dtype", "float16", "-tp", 2, "--enforce-eager"
    )
    assert (got - wanted).abs().median() < 0.02
