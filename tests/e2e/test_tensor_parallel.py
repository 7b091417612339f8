"""The program on two GPUs. Results are checked in tests/backend/cuda/parallel_test.cpp."""

import os
from pathlib import Path

import pytest
from program import cuda_fault_env, failure, tiny_model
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
