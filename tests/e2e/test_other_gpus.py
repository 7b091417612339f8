"""GPUs that the build has no code for, and those that share the host's memory. See other_gpu.cpp."""

import os
import re
from pathlib import Path

import pytest
from program import failure, quire, tiny_model
from serving import QUIRE

pytestmark = pytest.mark.cuda


def other_gpu(**env):
    library = QUIRE.parent / "tests/e2e/libother_gpu.so"
    return {"LD_PRELOAD": f"{library}:{os.environ.get('LD_PRELOAD', '')}", **env}


def generate(folder, **config):
    on_cuda = ["--device", "cuda", "--kernel-tuning-seconds", 0, "--max-num-seqs", 1]
    return ["generate", *tiny_model(folder / "model", **config), *on_cuda, "--prompt", "a", "--max-tokens", 2]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (209, "no PTX that suits it"),
        (221, "install libnvidia-ptxjitcompiler"),
        (
            222,
            r"its PTX from CUDA 13\.\d+ is newer than the driver, which supports CUDA \d+\.\d+: update the",
        ),
        (223, "unset CUDA_DISABLE_PTX_JIT"),
    ],
)
def test_code_that_cannot_run_is_explained(tmp_path, error, cause):
    line = failure(*generate(tmp_path), env=other_gpu(OTHER_GPU_CODE_ERROR=str(error)))
    assert re.search(rf"no machine code for the GPU \(sm(\d\d+)\).*{cause}.*_CUDA_ARCHITECTURES=\1", line), (
        line
    )


def test_the_page_cache_does_not_keep_a_model_off_an_integrated_gpu(tmp_path):
    result = quire(*generate(tmp_path), env=other_gpu(OTHER_GPU_INTEGRATED="1"))
    assert result.stderr.count("The GPU shares the host's memory") == 1


def test_an_integrated_gpu_is_never_asked_for_all_of_the_hosts_memory(tmp_path):
    kibibytes = int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1])
    cache = ["--kv-cache-memory-bytes", kibibytes << 10]
    wide = {
        "num_hidden_layers": 8,
        "head_dim": 256,
        "num_attention_heads": 8,
    }  # The count of pages has a limit.
    line = failure(*generate(tmp_path, **wide), *cache, env=other_gpu(OTHER_GPU_INTEGRATED="1"))
    needed, free = re.search(r"([\d.]+) GiB needed for the KV cache.* and ([\d.]+) GiB of", line).groups()
    assert 0 < float(free) < float(needed) - 1
