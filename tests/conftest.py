import logging

import pytest
from hypothesis import settings

from gateway.base.log import JsonFormatter
from gateway.models.tokenizers import Tokenizers
from tests.support.rig import Rig

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """Each test's gateways, and their processes, keep usage and summaries in a new folder."""
    home = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    return home / "warmgate"


@pytest.fixture(scope="session")
def tokenizers():
    return Tokenizers()


@pytest.fixture
async def rig(tokenizers, caplog):
    """Also fails a test during which the gateway logged an exception."""
    caplog.set_level(logging.INFO, "warmgate")
    caplog.handler.setFormatter(JsonFormatter())
    async with Rig(tokenizers) as started:
        yield started
    records = caplog.get_records("call") + caplog.records
    for record in records:
        if record.exc_info:
            raise record.exc_info[1]
