"""Each of GGUF's types against the gguf package."""

import subprocess

import numpy
import pytest
from gguf_files import QUANTIZED_TYPES, mxfp4_tensor, random_tensor, tiny_llama, write_gguf
from serving import QUIRE


def assert_is_read_exactly(folder, tensor):
    path = write_gguf(folder / "model.gguf", "llama", tiny_llama()[0], {"output.weight": tensor})
    command = [
        QUIRE.parent / "tests/checkpoint/matrix_driver",
        path,
        "lm_head.weight",
        *map(str, tensor.shape),
    ]
    ours = numpy.frombuffer(subprocess.check_output(command), numpy.float32)
    assert numpy.array_equal(ours.reshape(tensor.shape), tensor.values)


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", *QUANTIZED_TYPES])
def test_a_types_weights_are_exact(tmp_path, name):
    assert_is_read_exactly(tmp_path, random_tensor(name, (37, 768), numpy.random.default_rng(1)))


def test_mxfp4_has_all_its_finite_scales(tmp_path):
    blocks = numpy.random.default_rng(1).integers(0, 256, (253, 17), numpy.uint8)
    blocks[:, 0] = range(253)
    assert_is_read_exactly(tmp_path, mxfp4_tensor((253, 32), blocks))
