import pytest
from serving import serve


@pytest.fixture(scope="session")
def server():
    """The default model on the CPU, shared by the tests that need no other options."""
    with serve("--device", "cpu", "--threads", 1, "--max-model-len", 2048) as running:
        yield running
