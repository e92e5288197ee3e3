"""One real engine, followed from the gateway: in a trace, and on the status page."""

import pytest
from playwright.async_api import expect

from tests.gateway.diagnostics.traffic import one_call
from tests.real.browser import check_layouts
from tests.real.vllm import engine
from tests.support import otlp
from tests.support.rig import ask, until

TRACE_ID, CLIENT_SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture(scope="module")
def traced_engine():
    with otlp.receiver() as (url, spans), pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        patch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf")
        patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
        with engine("--otlp-traces-endpoint", f"{url}/v1/traces") as server:
            yield server, spans


async def test_the_engines_span_hangs_below_the_gateways(traced_engine, rig):
    server, received = traced_engine
    gateway = await rig.gateway(server)
    headers = {"traceparent": f"00-{TRACE_ID}-{CLIENT_SPAN}-01"}
    reply = await gateway.post(ask(max_tokens=4, stream=True), headers=headers)
    assert reply.events[0]["id"] == f"chatcmpl-{reply.headers['x-request-id']}"

    def spans():
        return {span.name.split()[0]: span for span in received if span.trace_id == TRACE_ID}

    names = ("/v1/chat/completions", "chat", "llm_request")
    await until(lambda: spans().keys() >= set(names), 60)
    root, attempt, engines = map(spans().get, names)
    assert [s.parent_id for s in (root, attempt, engines)] == [CLIENT_SPAN, root.id, attempt.id]
    assert attempt.service == "warmgate" != engines.service
    counted = engines.attributes["gen_ai.usage.prompt_tokens"]
    assert attempt.attributes["gen_ai.usage.input_tokens"] == counted


async def test_the_page_explains_a_real_engines_miss(traced_engine, rig, page):
    budget = {"window": 1280, "reserve_output": 64}
    gateway = await rig.gateway(traced_engine[0], context_budget=budget)
    messages = [{"role": "user", "content": "Find the payment that was settled twice."}]
    for turn in range(20):
        rows = "\n".join(f"payment P{turn}{row} settled" for row in range(25))
        messages += one_call("list_payments", rows)["messages"][1:]
        reply = await gateway.post({"messages": messages, "max_tokens": 1})
        usage = reply.json["usage"]
        if usage["prompt_tokens"] < int(reply.headers["x-warmgate-original-tokens"]):
            break
    await page.goto(gateway.admin_url)
    await expect(page.get_by_role("status")).to_have_text("Healthy")
    await expect(page.locator(".workers [data-label=Size]")).to_contain_text(",")
    await check_layouts(page, "real")
    await page.get_by_role("searchbox").fill(reply.headers["x-request-id"])
    await page.keyboard.press("Enter")
    missed = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    await expect(page.locator(".miss h3")).to_have_text(f"Why {missed:,} tokens missed the cache")
    await expect(page.locator(".miss")).to_contain_text("A budget step")
    await expect(page.locator(".messages")).to_contain_text("[2] result of list_payments")
    await check_layouts(page, "real-request")
