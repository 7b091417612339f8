"""A model that is too large is refused from its config alone."""

import pytest
from checkpoints import edit_config
from program import failure, tiny_model


def refusal(folder, *options):
    return failure("generate", folder, "--load-format", "dummy", "--prompt", "a", *options)


def test_the_refusal_gives_the_sizes(tmp_path, device):
    folder = tiny_model(tmp_path / "model")[0]
    edit_config(folder, dtype="float16", hidden_size=2**17, num_attention_heads=1024, num_hidden_layers=1024)
    line = refusal(folder, "--device", device)
    assert "the weights take 131121.06 GiB" in line
    assert "even with --quantization int4" in line
    assert {"cpu": "of memory is available", "cuda": "of the GPU's"}[device] in line


@pytest.mark.cuda
def test_too_small_a_share_of_the_gpu_is_named(tmp_path):
    line = refusal(tiny_model(tmp_path / "model")[0], "--device", "cuda", "--gpu-memory-utilization", 1e-9)
    assert "they would fit with a larger --gpu-memory-utilization" in line
