import logging
import re

import pytest

from tests.gateway.diagnostics.traffic import scripts, with_clock
from tests.support.rig import ask, until

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


async def log_lines(caplog, count):
    def lines():
        return [line.fields for line in caplog.records if line.msg == "request"]

    await until(lambda: len(lines()) == count)
    return lines()


@pytest.fixture(autouse=True)
def _log_requests(caplog):
    caplog.set_level(logging.INFO, "warmgate")


async def test_every_reply_has_an_id_of_its_own(rig):
    gateway = await rig.gateway(await rig.stub())
    replies = [
        await gateway.post(ask()),
        await gateway.post(ask(stream=True)),
        await gateway.post(b"{"),
        await gateway.post(ask(), "/v1/budget"),
        await gateway.post(ask(), "/no/such/route"),
        await gateway.request("GET", f"{gateway.url}/v1/models"),
    ]
    assert len({reply.headers["x-request-id"] for reply in replies}) == len(replies)


async def test_the_worker_gets_the_id_unless_the_body_has_its_own(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    reply = await gateway.post(ask())
    assert worker.received[0].headers["x-request-id"] == reply.headers["x-request-id"]
    await gateway.post(ask(request_id="mine"))
    assert "x-request-id" not in worker.received[1].headers


@pytest.mark.parametrize("given", ["x" * 257, "tab\there", "naïve", ""])
async def test_an_unfit_id_is_replaced(rig, caplog, given):
    worker = await rig.stub()
    gateway = await rig.gateway(worker)
    reply = await gateway.post(ask(), headers={"x-request-id": given})
    (line,) = await log_lines(caplog, 1)
    assert re.fullmatch("[0-9a-f]{32}", line["request_id"])
    assert reply.headers.getall("x-request-id") == [line["request_id"]]
    assert worker.received[0].headers["x-request-id"] == line["request_id"]


async def test_the_log_line_has_the_ids_and_the_reasons(rig, caplog):
    gateway = await rig.gateway(*await rig.simulated(1))
    ids = {"x-session-id": "s-1", "traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
    first, second, third = scripts(turns=3)[0][:3]
    for number, body in enumerate([first, second, *with_clock([third]), b"{"]):
        await gateway.post(body, headers={"x-request-id": f"r-{number}", **ids})
    lines = await log_lines(caplog, 4)
    assert [line["request_id"] for line in lines] == ["r-0", "r-1", "r-2", "r-3"]
    assert {(line["conversation"], line["trace_id"]) for line in lines} == {("s-1", TRACE_ID)}
    causes = [line.get("miss_cause") for line in lines]
    assert causes == ["new_text", "new_text", "client_change", None]
    assert [line["route_reason"] for line in lines[:2]] == ["no_cached_prefix", "same_conversation"]


async def test_turns_without_a_session_share_a_conversation(rig, caplog):
    gateway = await rig.gateway(*await rig.simulated(1))
    one, other = scripts(2, turns=2)
    for body in (one[0], other[0], one[1]):
        await gateway.post(body, headers={"traceparent": "not one"})
    first, second, third = await log_lines(caplog, 3)
    assert first["conversation"] == third["conversation"] != second["conversation"]
    assert "trace_id" not in first
