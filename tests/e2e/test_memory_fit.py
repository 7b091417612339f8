"""A model that is too large is refused from its config alone."""

import re

import pytest
from checkpoints import edit_config
from program import failure, tiny_model


@pytest.fixture
def huge(tmp_path):
    folder = tiny_model(tmp_path / "model")[0]
    edit_config(folder, dtype="float16", hidden_size=2**17, num_attention_heads=1024, num_hidden_layers=1024)
    return folder


def refusal(folder, *options):
    return failure("generate", folder, "--load-format", "dummy", "--prompt", "a", *options)


def test_the_refusal_gives_the_sizes(huge, device):
    line = refusal(huge, "--device", device)
    assert "the weights take 131120.06 GiB" in line  # 2^17 in attention, 48 in MLPs, 1/16 in the embedding.
    assert "even with --quantization int4" in line
    assert {"cpu": "of memory is available", "cuda": "of the GPU's"}[device] in line


@pytest.mark.cuda
def test_too_small_a_share_of_the_gpu_is_named(huge):
    gpu_gib = float(re.search(r"the GPU's ([\d.]+) GiB", refusal(huge, "--device", "cuda"))[1])
    edit_config(huge, hidden_size=2048, num_hidden_layers=round(3 * gpu_gib))  # 32 MiB each: a tenth in all.
    line = refusal(huge, "--device", "cuda", "--gpu-memory-utilization", 0.01)
    assert "they would fit with a larger --gpu-memory-utilization" in line
