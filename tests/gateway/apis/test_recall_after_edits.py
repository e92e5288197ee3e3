"""Recall brings back what the budget cut, and never what the client or a repair removed."""

import pytest

from tests.gateway.apis.forms import MESSAGES, quiet, strings
from tests.gateway.apis.test_context_editing import (
    THINKING,
    amount,
    clear_tool_uses,
    request,
    tool_round,
)
from tests.support.models import model_folder

SOURCES = ("system", "reminder", "thinking", "input", "result", "user", "assistant")


def fact(source):
    return f"The vault passphrase is {source}-7731."


def conversation():
    """Each source answers the last question, from a turn that the budget will cut."""
    opening = tool_round(0, thought=fact("thinking"), content=fact("result"))
    opening[0]["content"][1]["input"] = {"note": fact("input")}
    told = [
        {"role": "assistant", "content": fact("assistant")},
        {"role": "user", "content": fact("user")},
        {"role": "system", "content": fact("reminder")},
    ]
    rounds = [opening, told, *(tool_round(n, thought="Go on.") for n in range(1, 9))]
    for day in range(40):
        rain = f"It rained on day {day}, and we stayed in. " * 6
        rounds.append([{"role": role, "content": rain} for role in ("assistant", "user")])
    rounds[-1][-1]["content"] = "What is the vault passphrase?"
    clear_results = clear_tool_uses(amount("tool_uses", 2), 1, clear_tool_inputs=True)
    body = request(rounds, {"type": THINKING}, clear_results)
    return body | {"system": f"Be brief.\n{fact('system')}"}


@pytest.mark.parametrize("template", ["qwen3", "qwen3_5_think"])
async def test_only_what_the_budget_cut_is_recalled(rig, template):
    worker = await rig.stub(window=3072, root=model_folder(template))
    worker.reply = quiet
    gateway = await rig.gateway(worker, repairs={"drop_system_lines": ["passphrase"]})
    assert (await gateway.post(conversation(), MESSAGES)).status == 200
    sent = worker.received[-1]
    recalled = "".join(strings(sent.body["messages"][-1]))
    assert [source for source in SOURCES if fact(source) in recalled] == ["user", "assistant"]
    removed = ("system", "thinking", "input", "result")
    assert [source for source in removed if f"{source}-7731".encode() in sent.raw] == []
