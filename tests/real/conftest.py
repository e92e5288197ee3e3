import pytest

from tests.real.vllm import engines


@pytest.fixture(scope="session")
def engine_pair():
    """Two real workers with a window of 4,096 tokens. Tests share them, and leave them running."""
    with engines(2) as servers:
        yield servers
