"""Two guarantees of the cut that only an unusual template or quota puts to the test."""

from itertools import pairwise

import pytest

from tests.release.traffic import chat

# The cut plans by costs that it measures on sample messages, and no sample names an invoice.
COSTLY_TEMPLATE = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}
{% if message.role == 'assistant' and message.content.startswith('Part 0 of invoice') %}
{{ 'This is not a tax document. ' * 20 }}
{% endif %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""


async def test_a_cut_that_renders_too_large_is_made_again_and_deeper(rig, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(COSTLY_TEMPLATE)
    gateway = await rig.gateway(await rig.stub(), chat_template=template)
    for turns in (20, 30):
        reply = await gateway.post(chat(turns, "invoice"))
        assert reply.status == 200, reply.error
        assert int(reply.headers["x-warmgate-prompt-tokens"]) <= 1792


async def most_steps_in_twelve_turns(rig, quota):
    worker = await rig.stub(window=16_384)
    gateway = await rig.gateway(worker, context_budget={"pools": {"history": quota}})
    for turns in range(20):
        assert (await gateway.post(chat(turns))).status == 200
    sent = [request.body["messages"] for request in worker.received]
    is_step = [later[: len(earlier)] != earlier for earlier, later in pairwise(sent)]
    return max(sum(is_step[start : start + 12]) for start in range(len(is_step)))


@pytest.mark.parametrize("quota", [400, 200])
async def test_a_quota_that_fills_on_every_turn_makes_at_most_five_steps_in_twelve(rig, quota):
    """The larger quota holds little more than the recent turns, and no cut can meet the smaller."""
    assert 0 < await most_steps_in_twelve_turns(rig, quota) <= 5
