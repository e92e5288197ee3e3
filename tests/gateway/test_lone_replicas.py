"""A replica with no store, or with one that is away, serves and says what it cannot know."""

import socket

from tests.gateway.diagnostics.traffic import scripts, send
from tests.support.rig import ask


async def test_a_miss_after_another_replicas_turns_has_an_unknown_cause(rig):
    one, other = [await rig.gateway(*await rig.simulated(1)) for _ in range(2)]
    *earlier, last = scripts(turns=9)[0]
    assert (await send(one, earlier))["miss_causes"]["unknown"] == 0
    causes = (await send(other, [last]))["miss_causes"]
    seen_causes = (await send(one, [last]))["miss_causes"]
    assert seen_causes["unknown"] == 0
    assert causes["unknown"] > 2 * causes["new_text"] > 0


async def test_a_gateway_starts_and_serves_while_its_store_hangs(rig):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = {"url": f"valkey://127.0.0.1:{silent.getsockname()[1]}"}
        client = await rig.gateway(await rig.stub(), shared_state=store)
        assert (await client.post(ask())).status == 200
        assert await client.metric("shared_state_down") == 1
        health = (await client.status())["health"]
    assert health["state"] == "degraded"
    assert any("shared state cannot be reached" in problem for problem in health["problems"])
