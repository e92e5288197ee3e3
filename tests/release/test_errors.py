"""The statuses and codes in the manual's table of errors."""

import pytest

from tests.release.traffic import filler
from tests.support.rig import CHAT, ask
from tests.support.stub_worker import drop, refuse
from tests.support.tenants import sent_by, tenancy

MESSAGES = ask(model="stub", max_tokens=1)


def code(reply):
    error = reply.error
    return reply.status, error["details"]["error_code"] if "details" in error else error["code"]


@pytest.mark.parametrize(
    ("path", "body", "headers", "expected"),
    [
        (CHAT, {"messages": "Hello"}, None, (400, "invalid_request")),
        (CHAT, ask(filler("a long text", 300)), None, (400, "context_length_exceeded")),
        ("/v1/responses/compact", {"input": "Hello"}, None, (400, "compaction_unsupported")),
        (
            "/v1/messages",
            MESSAGES | {"thread": {"id": "t"}},
            None,
            (400, "thread_unsupported_request"),
        ),
        (CHAT, ask(model="unknown"), None, (404, "model_not_found")),
        ("/v1/unknown", ask(), None, (404, "unknown_route")),
        (CHAT, ask("x" * 100_000), None, (413, "body_too_large")),
        (CHAT, ask(), {"content-encoding": "compress"}, (415, "unsupported_encoding")),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
async def test_a_bad_request_has_its_code(rig, path, body, headers, expected):
    gateway = await rig.gateway(await rig.stub(), limits={"max_body_bytes": 65_536})
    assert code(await gateway.post(body, path, headers)) == expected


async def test_a_wrong_key_and_a_spent_rate_have_their_codes(rig, tmp_path):
    settings = tenancy(tmp_path, acme={"tokens_per_minute": 50})
    gateway = await rig.gateway(await rig.stub(), **settings)
    assert code(await gateway.post(ask(), headers=sent_by("nobody"))) == (401, "invalid_api_key")
    *_, last = [await gateway.post(ask(), headers=sent_by("acme")) for _ in range(5)]
    assert code(last) == (429, "rate_limit_exceeded")


async def test_a_broken_worker_and_a_missing_one_have_their_codes(rig):
    worker = await rig.stub()
    gateway, worker.reply = await rig.gateway(worker), drop
    assert code(await gateway.post(ask())) == (502, "worker_failed")
    await worker.stop()
    await gateway.until_metric("healthy_workers", 0)
    assert code(await gateway.post(ask())) == (503, "no_worker")


async def test_what_is_not_found_has_its_code(rig):
    worker = await rig.stub()
    gateway, worker.reply = await rig.gateway(worker), refuse(404)
    assert code(await gateway.admin("/requests/none")) == (404, "request_not_found")
    assert code(await gateway.admin("/conversations/none")) == (404, "conversation_not_found")
    cordon, unknown = f"{gateway.admin_url}/workers/cordon", {"url": gateway.url}
    assert code(await gateway.request("POST", cordon, json=unknown)) == (404, "worker_not_found")
    stored = await gateway.request("GET", f"{gateway.url}/v1/responses/resp_none")
    assert code(stored) == (404, "response_not_found")
