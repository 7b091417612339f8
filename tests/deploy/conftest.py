import pytest
from node import Node


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as running:
        yield running
