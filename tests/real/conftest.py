import pytest

from tests.real.browser import chromium_page
from tests.real.vllm import engines


@pytest.fixture(scope="session")
def engine_pair():
    """Two real workers with a window of 4,096 tokens. Tests share them, and leave them running."""
    with engines(2) as servers:
        yield servers


@pytest.fixture
async def page():
    async with chromium_page() as opened:
        yield opened
