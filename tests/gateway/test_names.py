"""Aliases, LoRA adapters, and workers that are taken out of service."""

from tests.support.rig import ask, until

LONG = "A prompt of several blocks. " * 80


async def listed(gateway):
    cards = (await gateway.request("GET", f"{gateway.url}/v1/models")).json["data"]
    return {card["id"]: card["parent"] for card in cards}


async def test_an_alias_is_listed_and_shares_its_models_cache(rig):
    worker = await rig.stub()
    gateway = await rig.gateway(worker, aliases={"fast": "stub", "later": "absent"})
    assert await listed(gateway) == {"fast": None, "stub": None}
    assert (await gateway.post(ask(model="later"))).status == 503
    for name in ("stub", "fast"):
        await gateway.post(ask(LONG, model=name))
    assert [request.body["model"] for request in worker.received] == ["stub", "stub"]
    assert await gateway.metric("predicted_cached_tokens_total", model="stub") > 0


async def test_an_adapter_has_its_own_prefixes_and_goes_where_it_is_loaded(rig):
    plain, tuned = await rig.stub(), await rig.stub()
    gateway = await rig.gateway(plain, tuned)
    assert (await gateway.post(ask(model="sql"))).status == 404
    for name in ("sql", "law"):
        tuned.cards.append({"id": name, "root": f"/adapters/{name}", "parent": "stub"})

    async def appeared():
        return await listed(gateway) == {"stub": None, "sql": "stub", "law": "stub"}

    await until(appeared)
    replies = [await gateway.post(ask(LONG, model=name)) for name in ("stub", "sql", "law")]
    assert len({reply.headers["x-warmgate-prompt-tokens"] for reply in replies}) == 1
    assert await gateway.metric("predicted_cached_tokens_total") == 0
    replies = [await gateway.post(ask(f"{n}", model="sql")) for n in range(12)]
    assert {reply.headers["x-warmgate-worker"] for reply in replies} == {tuned.url}
    await gateway.post(ask(LONG, model="sql"))
    assert await gateway.metric("predicted_cached_tokens_total") > 0


async def test_a_cordoned_worker_gets_nothing_new_until_it_is_uncordoned(rig):
    first, second = await rig.stub(), await rig.stub()
    gateway = await rig.gateway(first, second, routing={"policy": "round_robin"})

    def call(action, url, **options):
        address = f"{gateway.admin_url}/workers/{action}"
        return gateway.request("POST", address, json={"url": url}, **options)

    async def serving():
        return {(await gateway.post(ask())).headers["x-warmgate-worker"] for _ in range(4)}

    assert (await call("cordon", "http://127.0.0.1:1")).status == 404
    assert (await call("cordon", first.url, headers={"Origin": "null"})).status == 403
    state = (await call("cordon", first.url)).json
    assert state == {"url": first.url, "cordoned": True, "in_flight": 0}
    assert await serving() == {second.url}
    assert [row["cordoned"] for row in (await gateway.status())["workers"]] == [True, False]
    await call("uncordon", first.url)
    assert await serving() == {first.url, second.url}
