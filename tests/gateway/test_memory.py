"""What the gateway keeps between requests has a bound, however many tenants and models it has."""

import gc

import pytest

from budget.memo import Memo
from gateway.models.tokenizers import Tokenizers
from gateway.request.body import Body
from tests.support.rig import Rig, ask
from tests.support.stub_worker import break_midway, drop, refuse
from tests.support.tenants import sent_by, tenancy


def caches():
    """Returns what holds the entries of each memo in the process. Each has a bound of its own."""
    gc.unfreeze()
    return {memo.put.__self__ for memo in gc.get_objects() if type(memo) is Memo}


async def test_all_models_and_tenants_share_one_cache(tmp_path):
    budgets = {name: {"context_budget": {"window": 1500}} for name in ("red", "green", "blue")}
    before = caches()
    async with Rig(Tokenizers()) as rig:
        workers = [await rig.stub(model=model) for model in ("one", "two")]
        gateway = await rig.gateway(*workers, **tenancy(tmp_path, **budgets))
        for tenant in budgets:
            for model in ("one", "two"):
                assert (await gateway.post(ask(model=model), headers=sent_by(tenant))).status == 200
        assert len(caches() - before) == 2  # the other stands in for the summary store


@pytest.mark.parametrize("reply", [drop, break_midway, refuse(500)])
async def test_a_request_whose_worker_fails_is_freed_without_a_collection(rig, reply):
    """Full collections are rare, so a reference cycle would keep a whole prompt for minutes."""
    worker = await rig.stub()
    worker.reply = reply
    gateway = await rig.gateway(worker)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        await gateway.post(ask() | {"stream": True})
        await gateway.admin("/status")
        gc.collect()
        assert worker.received
        assert not [value for value in gc.garbage if type(value) is Body]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
