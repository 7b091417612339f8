import ctypes
import functools
import sys

import pytest
from serving import QUIRE

sys.path.insert(0, str(QUIRE.with_name("python")))  # The build's quire_attention.


@functools.cache
def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    devices = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(devices)) == 0 and devices.value > 0


def pytest_runtest_setup(item):
    if not item.get_closest_marker("cuda"):
        return
    if not has_gpu():
        pytest.skip("no NVIDIA GPU is visible, so CUDA is not tested")
    if not QUIRE.with_name("libquire_cuda.so").exists():
        pytest.skip("this build has no CUDA backend")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param
