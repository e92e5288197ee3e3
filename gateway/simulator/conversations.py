"""In these seeded conversations, an agent debugs a made-up online shop."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any

import msgspec

from gateway.simulator.tools import FIELDS, SCHEMAS, SERVICES, TOOLS

_SYSTEM = """\
You are the on-call agent for an online shop. You find the cause of a fault and propose a fix.

How to work:
- Look before you conclude: read the code, run its tests, and check the orders and the logs.
- Prefer several small calls to one large one. Calls that do not depend on each other go together.
- Quote order ids, file paths and error lines exactly as the tools gave them.
- Production data is read-only. Never refund, cancel or edit an order.
- If the evidence points two ways, say so, and name the check that would settle it.

When you are done, give the cause, the evidence for it, the fix, and the orders that were affected.
"""
_SYMPTOMS = ("is sometimes empty", "is applied twice", "is stale after a retry", "is off by one")
_RULES = (
    "Do not change the public API.",
    "Keep the database schema as it is.",
    "Any fix needs a regression test.",
    "Leave orders older than thirty days alone.",
)
_THOUGHTS = (
    "That does not explain the {field} yet, so I will look at {service}.",
    "The {field} is set in more than one place. Checking {service} next.",
    "I want to confirm this against {service} before I propose a fix.",
)


@dataclass(frozen=True, slots=True)
class GeneratedConversation:
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]

    def requests(self) -> Iterator[dict[str, Any]]:
        """Yield the request behind each assistant message: the whole history before it."""
        for end, message in enumerate(self.messages):
            if message["role"] == "assistant":
                yield {"messages": self.messages[:end], "tools": self.tools}


def conversations(seed: int = 0, *, turns: int = 24) -> Iterator[GeneratedConversation]:
    """Yield conversations without end. Each has `turns` turns of about 700 tokens."""
    for number in count():
        yield _conversation(Random(f"{seed}/{number}"), turns)


def _conversation(rng: Random, turns: int) -> GeneratedConversation:
    task = (
        f"Incident INC-{rng.randrange(10**5, 10**6)}: in {rng.choice(SERVICES)}, the "
        f"{rng.choice(FIELDS)} {rng.choice(_SYMPTOMS)}. Find out why. {rng.choice(_RULES)}"
    )
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": _SYSTEM},
        {"role": "user", "content": task},
    ]
    for _ in range(turns - 1):
        messages += _check_in(rng) if rng.random() < 0.1 else _tool_round(rng)
    cause = f"The cause is in {rng.choice(SERVICES)}: a retry overwrites {rng.choice(FIELDS)}."
    messages.append({"role": "assistant", "content": cause})
    return GeneratedConversation(messages, SCHEMAS)


def _thought(rng: Random) -> str:
    return rng.choice(_THOUGHTS).format(field=rng.choice(FIELDS), service=rng.choice(SERVICES))


def _check_in(rng: Random) -> list[dict[str, Any]]:
    return [
        {"role": "assistant", "content": f"{_thought(rng)} Shall I go on?"},
        {"role": "user", "content": f"Yes, go on. {rng.choice(_RULES)}"},
    ]


def _tool_round(rng: Random) -> list[dict[str, Any]]:
    calls, results = [], []
    for name, _, parameter, run in rng.sample(TOOLS, rng.choice((1, 1, 1, 2))):
        call_id = f"call_{rng.getrandbits(48):012x}"
        argument, output = run(rng)
        arguments = msgspec.json.encode({parameter: argument}).decode()
        function = {"name": name, "arguments": arguments}
        calls.append({"id": call_id, "type": "function", "function": function})
        results.append({"role": "tool", "tool_call_id": call_id, "content": output})
    return [{"role": "assistant", "content": _thought(rng), "tool_calls": calls}, *results]
