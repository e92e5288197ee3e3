"""`check` makes a KV transfer between scripted workers."""

import pytest
from aiohttp import web

from gateway.config import Config
from gateway.offline.check.deployment import check_deployment
from tests.support.stub_worker import answer


async def prefilled(request):
    return web.json_response({"kv_transfer_params": {"remote_host": "localhost"}})


@pytest.mark.parametrize(
    ("offer", "pulls", "expected"),
    [
        (prefilled, 1, ("ok", "works")),
        (prefilled, 0, ("failed", "moved nothing")),
        (prefilled, None, ("failed", '"kv_role": "kv_consumer"')),
        (answer, 1, ("failed", '"kv_role": "kv_producer"')),
    ],
)
async def test_check_tries_a_transfer_and_names_the_missing_flag(rig, offer, pulls, expected):
    decoder, prefiller = await rig.stub(), await rig.stub()

    def report(transfers):
        decoder.metrics = "vllm:num_requests_running 0\n"
        if pulls is not None:
            decoder.metrics += f'vllm:nixl_bytes_transferred_count{{engine="0"}} {transfers}\n'

    async def pull(request):
        if "kv_transfer_params" in await request.json():
            report(pulls)
        return await answer(request)

    report(0)
    decoder.reply, prefiller.reply = pull, offer
    config = Config(workers=[decoder.url], prefill_workers=[prefiller.url])
    reports = dict([one async for one in check_deployment(config, rig.tokenizers)])
    finding = reports["stub"][-1]
    assert finding.level == expected[0]
    assert expected[1] in finding.text
