"""Drives one `warmgate serve` process until it has shown every metric, status key and log key."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import yaml
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.release.surface import keys
from tests.release.traffic import cache_metrics, chat, filler, say, summarising, tool_round
from tests.support.rig import ask, until
from tests.support.stub_worker import refuse
from tests.support.tenants import sent_by, tenancy

KEY = sent_by("acme")
# The values of the other labels depend on the traffic.
FIXED_LABELS = ("kind", "mode", "pool", "source")
SERVED = yaml.safe_load(Path(__file__).with_name("served.yaml").read_text())
# The schema does not list these, so the config below names them all.
STEPS = ["shrink_retrieval", "clear_tool_results", "compress_history", "ask_user"]
STEPS += ["archive_user_text", "refuse"]
ORDERS = (STEPS, "_then_".join(STEPS), "tiers", "tiers_then_refuse")


async def served_surface(rig, folder):
    workers, prefiller = [await rig.stub(), await rig.stub()], await rig.stub()
    prefiller.reply = refuse(400)
    for worker in (*workers, prefiller):
        worker.metrics = cache_metrics(100_000)
    store = folder / "summaries.sqlite"
    settings = {
        "workers": [worker.url for worker in workers],
        "prefill_workers": [prefiller.url],
        "context_budget": {
            "summaries": {"every_turns": 8, "max_tokens": 150},
            "pools": {"retrieval": 500},
        },
        "models": {
            f"unserved-{n}": {"context_budget": {"on_overflow": order}}
            for n, order in enumerate(ORDERS)
        },
        "summary_store": {"path": str(store)},
        "prices": {"input": 1, "cached_input": 0.1, "output": 2},
        **tenancy(folder, acme={}),
    }
    config = folder / "warmgate.yaml"
    config.write_text(json.dumps(settings))
    process, gateway = await rig.process("--config", config)

    await _send_traffic(gateway, workers, store)
    report = await gateway.post(ask(), "/v1/budget", KEY)
    models = await gateway.request("GET", f"{gateway.url}/v1/models", headers=KEY)
    refusal = await gateway.post(ask(filler("a long text", 300)), headers=KEY)
    counted = await gateway.post(ask(model="stub"), "/v1/messages/count_tokens", KEY)
    request = await gateway.admin("/requests/request-1")
    conversation = await gateway.admin("/conversations/session-1")
    status, metrics = await gateway.status(), await gateway.admin("/metrics")
    answered = await _answered(gateway, workers, SERVED["routes"])
    config.write_text(json.dumps(settings | {"aliases": {"chat": "stub"}}))
    await until(lambda: process.events("config_reloaded"))
    config.write_text("no_such_key: 1")
    await until(lambda: process.events("config_refused"))  # a thread writes the log, in order
    logged = {event: process.events(event) for event in SERVED["log"]}
    return {
        "routes": answered,
        "metrics": _metrics(metrics.raw.decode()),
        "status": keys(status),
        "log": {event: keys(*lines) for event, lines in logged.items() if lines},
        "replies": {
            "budget": keys(report.json),
            "models": keys(models.json),
            "overflow": keys(refusal.json),
            "count_tokens": keys(counted.json),
            "request": keys(request.json),
            "conversation": keys(conversation.json),
        },
    }


async def _send_traffic(gateway, workers, store):
    async def send(body, headers=KEY, **options):
        assert (await gateway.post(body, headers=headers, **options)).status == 200

    async def fail_once(request):
        _script(workers, summarising("User context: a parcel."))
        return await refuse(500)(request)

    _script(workers, fail_once)
    await send(ask())
    await send({"input": "Hello"}, path="/v1/embeddings")
    for turn in range(3):  # a clock in the system prompt, which earns advice
        system = say("system", f"It is 10:0{turn}.\n{filler('the rules', 40)}")
        await send({"messages": [system, *chat(turn, "clock")["messages"]]})
    tools = [{"type": "function", "function": {"name": f"tool_{n}"}} for n in range(9)]
    await send(ask(tools=tools))
    await send(chat(7))
    await gateway.until_metric("summaries_total", 1, result="written")
    await send(chat(8))
    long_chat = chat(30, "garden")["messages"]
    long_chat[3] = say("assistant", "The key to the shed is under the zinnias.")
    long_chat[-1] = say("user", "What was that about zinnias and the shed?")
    named = KEY | {"x-request-id": "request-1", "x-session-id": "session-1"}
    await send({"messages": long_chat}, named)
    with closing(sqlite3.connect(store)) as rival:
        rival.execute("BEGIN EXCLUSIVE")
        rounds = [m for n in range(5) for m in tool_round(f"c{n}", "read", filler(n, 50))]
        await send({"messages": [say("user", "Read them all."), *rounds]})
        await send(chat(8, "letter"))
    await until(lambda: gateway.metric("summaries_store_errors_total"))


async def _answered(gateway, workers, routes):
    """Those of the routes that answer, since a server does not tell which it has."""
    response_id = None

    async def reply(request):
        nonlocal response_id
        response_id = response_id or (await request.json()).get("request_id")
        return web.json_response({"id": response_id, "object": "response", "output": []})

    async def answers(port, route):
        method, path = route.split()
        body = ask(model="stub", max_tokens=1, prompt="Hello", input="Hello")
        if port == "admin":
            body = {"url": workers[0].url}
        url = {"public": gateway.url, "admin": gateway.admin_url}[port]
        url += path.format(id=response_id)
        got = await gateway.request(method, url, json=body, headers=KEY)
        return got.status == 200 or "x-warmgate-worker" in got.headers  # a stub has no /tokenize

    _script(workers, reply)
    await answers("public", "POST /v1/responses")
    return {port: [r for r in listed if await answers(port, r)] for port, listed in routes.items()}


def _script(workers, reply):
    for worker in workers:
        worker.reply = reply


def _metrics(page):
    """Each metric's type and labels, and the values of the labels that have a fixed set."""
    found = {}
    for family in text_string_to_metric_families(page):
        if family.name.startswith("warmgate_"):
            labels = {item for sample in family.samples for item in sample.labels.items()}
            shown = {f"{k}={value}" if k in FIXED_LABELS else k for k, value in labels}
            name = family.name + "_total" * (family.type == "counter")
            found[name] = [family.type, *sorted(shown - {"le"})]
    return found
