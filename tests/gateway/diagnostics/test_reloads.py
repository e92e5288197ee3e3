"""A reload is a miss cause of its own, and ends the advice that it followed."""

from itertools import chain

import pytest
import yaml

from tests.gateway.diagnostics.test_habits import about_changes
from tests.gateway.diagnostics.traffic import scripts, send, with_clock
from tests.support.rig import until


@pytest.mark.parametrize(
    "edit",
    [
        {"repairs": {"sort_tools": True}},
        {"repairs": {"drop_system_lines": ["on-call agent"]}},
        {"context_budget": {"pools": {"tool_results": 400}}},
        {"repairs": {"move_task_lines": ["."]}},
    ],
    ids=str,
)
async def test_a_reload_is_booked_as_such(rig, tmp_path, edit):
    path = tmp_path / "warmgate.yaml"
    settings = {"workers": await rig.simulated(1), "port": 0, "admin_port": 0}
    path.write_text(yaml.safe_dump(settings))
    client = await rig.gateway_from(path)
    *early, last = [r | {"tools": r["tools"][::-1]} for r in scripts()[0]]
    await send(client, early)
    await reload(client, path, settings | edit)
    causes = (await send(client, [last]))["miss_causes"]
    assert causes["config_change"] > 0
    assert causes["client_change"] == causes["template_rewrite"] == causes["budget_step"] == 0


async def test_advice_goes_when_it_is_followed_and_stays_through_other_edits(rig, tmp_path):
    path = tmp_path / "warmgate.yaml"
    settings = {"workers": await rig.simulated(1), "port": 0, "admin_port": 0}
    path.write_text(yaml.safe_dump(settings))
    client = await rig.gateway_from(path)
    requests = list(with_clock(chain(*zip(*scripts(2), strict=True))))
    (given,) = about_changes(await send(client, requests[:8]))
    await reload(client, path, settings | {"limits": {"max_body_bytes": 1 << 20}})
    assert about_changes(await send(client, [])) == [given]
    await reload(client, path, settings | yaml.safe_load(given["setting"]))
    assert about_changes(await send(client, [])) == []
    assert about_changes(await send(client, requests[8:])) == []


async def reload(client, path, settings):
    before = (await client.status())["config"]["hash"]
    path.write_text(yaml.safe_dump(settings))

    async def reloaded():
        return (await client.status())["config"]["hash"] != before

    await until(reloaded)
