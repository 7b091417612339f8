import os
import sys

import pytest
from gpus import count_gpus
from serving import QUIRE

sys.path.insert(0, str(QUIRE.with_name("python")))  # The build's quire and quire_attention.
# Otherwise PyTorch's threads spin after each small operation, on cores that Quire and the compiler need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_runtest_setup(item):
    if not item.get_closest_marker("cuda") and not item.get_closest_marker("multi_gpu"):
        return
    if count_gpus() == 0:
        pytest.skip("no NVIDIA GPU is visible, so CUDA is not tested")
    if count_gpus() == 1 and item.get_closest_marker("multi_gpu"):
        pytest.skip("only one GPU is visible, so tensor parallelism is not tested")
    if not QUIRE.with_name("libquire_cuda.so").exists():
        pytest.skip("this build has no CUDA backend")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param
