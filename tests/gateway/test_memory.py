"""What the gateway keeps between requests has a bound, however many tenants and models it has."""

import gc

from budget.memo import Memo
from gateway.models.tokenizers import Tokenizers
from tests.support.rig import Rig, ask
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
