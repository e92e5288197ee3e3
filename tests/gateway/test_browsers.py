"""Which web pages may call the gateway, and the look-up of one model."""

import openai
import pytest
from pydantic import ValidationError

from gateway.config import Config
from tests.support.rig import CHAT, ask
from tests.support.tenants import sent_by, tenancy

APP = "https://app.example"


async def preflight(gateway, origin):
    headers = {"Origin": origin, "Access-Control-Request-Headers": "authorization, x-stainless-os"}
    return await gateway.request("OPTIONS", gateway.url + CHAT, headers=headers)


async def test_a_listed_origin_may_call_and_read_every_reply(rig, tmp_path):
    listed = ["HTTPS://App.example:443/", "tauri://localhost"]
    gateway = await rig.gateway(await rig.stub(), cors_origins=listed, **tenancy(tmp_path, red={}))
    allowed = await preflight(gateway, APP)
    assert (allowed.status, allowed.headers["Access-Control-Allow-Origin"]) == (204, APP)
    assert "authorization" in allowed.headers["Access-Control-Allow-Headers"]
    assert (await preflight(gateway, "tauri://localhost")).status == 204
    for stream, key in ((False, "red"), (True, "red"), (False, "wrong")):
        reply = await gateway.post(ask(stream=stream), headers={"Origin": APP, **sent_by(key)})
        assert reply.headers["Access-Control-Allow-Origin"] == APP
    for origin in ("https://app.example.org", "http://app.example", "null"):
        refused = await preflight(gateway, origin)
        assert (refused.status, "Access-Control-Allow-Origin" in refused.headers) == (403, False)


async def test_by_default_no_page_can_run_a_prompt(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    assert (await preflight(gateway, APP)).status == 403
    plain = await gateway.post(ask(), headers={"Origin": APP, "Content-Type": "text/plain"})
    assert (plain.status, worker.received) == (403, [])
    # A browser sends JSON only after a preflight, so this is some other program.
    desktop = await gateway.post(ask(), headers={"Origin": APP, "Content-Type": "application/json"})
    assert (desktop.status, "Access-Control-Allow-Origin" in desktop.headers) == (200, False)


@pytest.mark.parametrize("origin", ["*", "null", "app.example", f"{APP}/chat", "https://*.example"])
def test_an_origin_that_no_browser_sends_is_refused(origin):
    with pytest.raises(ValidationError, match="an origin is a scheme and a host"):
        Config(cors_origins=[origin])


async def test_the_sdk_retrieves_a_model_that_its_tenant_may_use(rig, tmp_path):
    workers = await rig.stub(model="org/big"), await rig.stub(model="small")
    gateway = await rig.gateway(*workers, **tenancy(tmp_path, red={"models": ["org/big"]}))
    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="red-key") as client:
        assert [await client.models.retrieve("org/big")] == (await client.models.list()).data
        for name in ("small", "absent"):
            with pytest.raises(openai.NotFoundError, match="does not exist"):
                await client.models.retrieve(name)
    url = f"{gateway.url}/v1/models/org/big"
    assert (await gateway.request("GET", url, headers=sent_by("red"))).json["id"] == "org/big"
    assert (await gateway.request("GET", url)).status == 401
