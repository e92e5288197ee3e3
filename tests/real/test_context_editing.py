"""The Anthropic SDK asks for context editing, from real engines that know nothing of it."""

import secrets

import pytest

from tests.gateway.apis.forms import MESSAGES
from tests.gateway.apis.test_context_editing import (
    TOOL_USES,
    amount,
    clear_tool_uses,
    request,
    tool_round,
)
from tests.real.test_apis import sdk
from tests.support.models import SMOLLM2

BLOCK_TOKENS = 32


async def turn(client, body, stream):
    """The reply, and the gateway's count of the prompt before any edit."""
    body = {**body, "betas": ["context-management-2025-06-27"]}
    if stream:
        async with client.beta.messages.stream(**body) as events:
            headers, message = events.response.headers, await events.get_final_message()
    else:
        raw = await client.beta.messages.with_raw_response.create(**body)
        headers, message = raw.headers, await raw.parse()
    return message, int(headers["x-warmgate-original-tokens"])


@pytest.mark.parametrize("stream", [False, True])
async def test_the_sdk_gets_its_edits_and_keeps_hitting_the_cache(rig, engine_pair, stream):
    gateway = await rig.gateway(*engine_pair, health_check_seconds=1)
    client = await sdk(rig, gateway, MESSAGES)
    system = f"Case {secrets.token_hex(8)}. " + "Look closely. " * 50
    edit, cleared, prompts, hits = clear_tool_uses(amount("tool_uses", 7), keep=3), [], [], []
    for uses in range(15):
        rounds = [tool_round(n, content=f"Shard {n} is well. " * 8) for n in range(uses)]
        body = request(rounds, edit) | {"model": SMOLLM2, "system": system, "max_tokens": 1}
        message, original_tokens = await turn(client, body, stream)
        usage, edits = message.usage, message.context_management.applied_edits
        hits.append(usage.cache_read_input_tokens)
        prompts.append(usage.input_tokens + hits[-1] + (usage.cache_creation_input_tokens or 0))
        cleared.append(sum(e.cleared_tool_uses for e in edits if e.type == TOOL_USES))
        assert sum(e.cleared_input_tokens for e in edits) == original_tokens - prompts[-1]
    print(f"{sum(hits)} of {sum(prompts)} prompt tokens were cached")
    assert cleared == [0] * 8 + [5] * 5 + [10] * 2
    missed = [n for n in range(1, 15) if hits[n] < prompts[n - 1] - BLOCK_TOKENS]
    assert missed == [8, 13]
