"""Summaries and the other budget options, through a gateway."""

import asyncio

import pytest

from gateway.summaries.store import StoreError
from tests.budget.chats import REFUSING, TOOLS, prose
from tests.budget.test_summaries import chat, wish
from tests.gateway.summaries.talk import (
    RECORD_OPENING,
    SETTINGS,
    STEP_TURN,
    SUMMARY_OPENING,
    SUMMARY_TURN,
    Summariser,
    completion,
    talk,
)
from tests.support.rig import until
from tests.support.stub_worker import drop, refuse


@pytest.fixture
async def summariser(rig):
    return Summariser(await rig.stub())


@pytest.fixture
def start(rig, summariser, tmp_path):
    def gateway(*more_workers, **settings):
        store = {"path": tmp_path / "summaries.sqlite"}
        settings = {"context_budget": SETTINGS, "summary_store": store} | settings
        return rig.gateway(summariser.worker, *more_workers, **settings)

    return gateway


async def written(gateway, summariser, **fields):
    await summariser.forwarded(gateway, talk(SUMMARY_TURN) | fields)
    await gateway.until_metric("summaries_total", 1, result="written")


async def test_a_summary_is_written_ahead_of_its_step_and_outlives_the_gateway(
    start, summariser, caplog
):
    gateway = await start()
    await written(gateway, summariser)
    sent = await summariser.forwarded(gateway, talk(STEP_TURN))
    assert b"User context: summary 1." in sent
    assert b"Never call after six." in sent
    assert await summariser.forwarded(await start(), talk(STEP_TURN)) == sent
    (brief,) = summariser.briefs
    assert brief["chat_template_kwargs"]["enable_thinking"] is False
    assert await gateway.metric("summaries_tokens_total", kind="prompt") == 40
    assert await gateway.metric("summaries_steps_total", result="used") == 1
    assert "parcel" not in caplog.text


async def test_no_request_waits_and_a_late_summary_changes_no_prefix(start, summariser):
    gateway, may_finish = await start(), asyncio.Event()

    async def slowly(request):
        await may_finish.wait()
        return await summariser.numbered(request)

    summariser.write = slowly
    await summariser.forwarded(gateway, talk(SUMMARY_TURN))
    before = await summariser.forwarded(gateway, talk(STEP_TURN))
    may_finish.set()
    await gateway.until_metric("summaries_total", 1, result="written")
    assert await summariser.forwarded(gateway, talk(STEP_TURN)) == before
    assert b"summary 1." not in await summariser.forwarded(gateway, talk(STEP_TURN + 1))
    assert len(summariser.briefs) == 1


def replying(*arguments):
    async def reply(request):
        return completion(*arguments)

    return reply


@pytest.mark.parametrize(
    ("write", "result"),
    [
        (refuse(429), "failed"),
        (drop, "failed"),
        (replying(None), "rejected"),
        (replying(" \n"), "rejected"),
        (replying("<think>The user wants"), "rejected"),
        (replying("User context: the", "length"), "rejected"),
        (replying(prose(500)), "rejected"),
    ],
)
async def test_a_bad_summary_is_neither_used_nor_remembered(start, summariser, write, result):
    gateway, summariser.write = await start(), write
    await summariser.forwarded(gateway, talk(SUMMARY_TURN))
    await gateway.until_metric("summaries_total", 1, result=result)
    summariser.write = summariser.numbered
    sent = (await summariser.forwarded(gateway, talk(STEP_TURN))).decode()
    assert RECORD_OPENING in sent
    assert SUMMARY_OPENING not in sent
    await gateway.until_metric("summaries_total", 1, result="written")


async def test_a_summary_that_keeps_failing_is_not_asked_for_on_every_turn(start, summariser):
    gateway, summariser.write = await start(), refuse(500)
    for attempt in (1, 2, 3, 3, 3):
        await summariser.forwarded(gateway, talk(SUMMARY_TURN))
        await gateway.until_metric("summaries_total", attempt, result="failed")
    assert len(summariser.briefs) == 3


async def test_a_store_that_cannot_be_opened_leaves_the_rule_based_cut(start, summariser, tmp_path):
    gateway = await start(summary_store={"path": tmp_path})
    assert RECORD_OPENING.encode() in await summariser.forwarded(gateway, talk(STEP_TURN))
    assert await gateway.metric("summaries_store_errors_total") == 1
    assert not summariser.briefs
    assert "summary store failed" in (await gateway.status())["health"]["problems"][0]


async def test_no_salt_sees_the_summaries_of_another(start, summariser):
    gateway = await start()
    await written(gateway, summariser, cache_salt="a")
    assert summariser.briefs[0]["cache_salt"] == "a"
    for salt, has_summary in (("b", False), ("a", True)):
        sent = await summariser.forwarded(gateway, talk(STEP_TURN) | {"cache_salt": salt})
        assert (b"summary 1." in sent) == has_summary


async def test_another_model_can_write_them(rig, start, summariser):
    small = Summariser(await rig.stub(model="small"))
    gateway = await start(small.worker, context_budget={"summaries": {"model": "small"}})
    await summariser.forwarded(gateway, talk(7) | {"model": "stub"})
    await until(lambda: small.briefs)
    assert not summariser.briefs


async def test_a_budget_report_neither_orders_a_summary_nor_rules_one_out(start, summariser):
    gateway = await start()
    report = await gateway.post(talk(STEP_TURN), "/v1/budget")
    assert SUMMARY_OPENING not in report.raw.decode()
    await written(gateway, summariser)
    assert b"summary 1." in (await gateway.post(talk(STEP_TURN), "/v1/budget")).raw
    assert len(summariser.briefs) == 1


async def test_a_client_that_compacts_for_itself_sees_true_counts_and_can_opt_out(rig):
    (url,) = await rig.simulated(1)
    gateway = await rig.gateway(url, context_budget={"pools": {"history": 300}})
    counts = {}
    for mode in ("trim", "reject", "off"):
        body = talk(12) | {"max_tokens": 1}
        reply = await gateway.post(body, headers={"x-warmgate-mode": mode})
        counts[mode] = reply.json["usage"]["prompt_tokens"]
        assert int(reply.headers["x-warmgate-prompt-tokens"]) == counts[mode]
        original = int(reply.headers["x-warmgate-original-tokens"])
    assert counts["trim"] < counts["reject"] == counts["off"] == original


async def test_the_header_chooses_tools_and_warnings_are_logged_once(start, summariser, caplog):
    groups = {"money": {"tools": ["refund"]}, "code": {"tools": ["run"]}}
    budget = {"tool_groups": groups, "reserve_output": 100, "pools": {"system_schema": 10}}
    gateway = await start(context_budget=budget)
    for _ in range(2):
        headers = {"x-warmgate-tool-groups": "money"}
        sent = await summariser.forwarded(gateway, talk(0) | {"tools": TOOLS}, headers=headers)
        assert b'"refund"' in sent
        assert b'"run"' not in sent
    await gateway.until_metric("pool_at_quota_total", 2, pool="system_schema")
    records = caplog.get_records("call")
    warnings = [record.fields["problem"] for record in records if record.msg == "budget_warning"]
    assert [text.split()[0] for text in warnings] == [
        "context_budget.reserve_output",
        "system_schema",
    ]


async def test_a_conversation_that_fits_only_through_its_list_outlives_the_store(
    start, summariser, monkeypatch
):
    def fail(*_):
        raise StoreError("It is down.")

    budget = {**SETTINGS, "window": 2000, "reserve_output": 0, "pools": {"user_constraints": 800}}
    budget["on_overflow"] = REFUSING
    gateway, body = await start(context_budget=budget), {"messages": chat(30, wish, words=10)}
    assert (await gateway.post(body)).error["code"] == "context_length_exceeded"
    await gateway.until_metric("summaries_total", 1, summary="constraints", result="written")
    assert b"list of constraints" in await summariser.forwarded(gateway, body)
    monkeypatch.setattr("gateway.summaries.sqlite.SqliteStore.read", fail)
    assert b"list of constraints" in await summariser.forwarded(gateway, body)
    reply = await (await start(context_budget=budget)).post(body)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "5")
