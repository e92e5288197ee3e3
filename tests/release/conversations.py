"""The conversations that each release's store was written for. Changing one orphans its entry."""

from dataclasses import dataclass, field

from tests.release import shapes
from tests.release.traffic import asks_for_summary, filler, say
from tests.support.rig import CHAT
from tests.support.tenants import sent_by, tenancy

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
WINDOW = 4096
# Under each, only that kind of summary fell due, so a case has one summary.
BUDGETS = {
    "history": {"summaries": {"every_turns": 8, "max_tokens": 150}},
    "default": {"summaries": True},
    "constraints": {"summaries": {"every_turns": 12}, "pools": {"user_constraints": 800}},
}


@dataclass(frozen=True)
class Case:
    """One conversation, for which the store holds a history summary or a list of constraints."""

    kind: str
    shape: str
    sender: str = ""
    path: str = CHAT
    fields: dict = field(default_factory=dict)
    was_used: bool = False
    """The release went on to put the summary in a prompt, and stored that step's choice too."""

    def __str__(self):
        parts = (self.kind, self.shape, self.sender, *self.fields, "used" * self.was_used)
        return "-".join(filter(None, (*parts, self.path.rpartition("/")[2]))).replace(" ", "_")

    @property
    def text(self):
        """What the worker wrote for it."""
        return f"- Stored for {self}."

    @property
    def summarised_at(self):
        """The turns that followed the opening when the release asked for the summary."""
        replies = sum(message.get("role") == "assistant" for message in shapes.SHAPES[self.shape])
        return (
            3
            if self.kind == "constraints"
            else {"history": 5, "default": 7}[self.kind] - (replies or 1)
        )

    def settings(self, folder, store):
        # The entries grow older than any default would allow.
        kept = {"path": str(store), "idle_seconds": 2**31 - 1}
        tenants = tenancy(folder, **{self.sender: {}}) if self.sender else {}
        budget = BUDGETS[self.kind] | {"retrieval_tools": ["search"]}
        return {"context_budget": budget, "summary_store": kept, "media_tokens": 20, **tenants}

    async def send(self, gateway, turns):
        """Sends the opening and this many further turns."""
        system, messages = "You are a careful agent.", list(shapes.SHAPES[self.shape])
        for turn in range(turns):
            reply, words = filler(f"reply {turn}", 12), f"Go on, step {turn}."
            if self.kind == "constraints":
                reply, words = "Noted.", filler(f"wish {turn}", 18)
            elif self.kind == "default":
                reply = filler(f"reply {turn}", 18)
            if turn == 0:
                reply = f"This is {self}."  # so that no two cases share a key
            messages += [say("assistant", reply), say("user", words)]
        body = {
            CHAT: {"messages": [say("system", system), *messages]},
            MESSAGES: {"system": system, "messages": messages, "max_tokens": 16},
            RESPONSES: {"instructions": system, "input": messages},
        }[self.path]
        headers = sent_by(self.sender) if self.sender else None
        reply = await gateway.post({"model": "stub", **body, **self.fields}, self.path, headers)
        assert reply.status == 200, reply.raw

    async def continue_until_used(self, gateway, worker):
        """Sends turn after turn until a prompt holds the summary, wherever the step falls."""
        for turns in range(self.summarised_at + 1, self.summarised_at + 17):
            await self.send(gateway, turns)
            *_, prompt = (sent for sent in worker.received if not asks_for_summary(sent.body))
            if self.text in prompt.raw.decode():
                return
        raise AssertionError(f"No prompt held the stored summary of {self}.")


_SCOPED = [
    Case("history", "plain", sender="acme"),
    Case("history", "plain", fields={"cache_salt": "salt"}),
    Case("history", "reminder in user message", path=MESSAGES),
    Case("history", "second user message", path=RESPONSES),
]
_KINDS = ("history", "constraints")
CASES = {
    "3dcb65a": [*(Case(kind, shape) for kind in _KINDS for shape in shapes.FIRST_SHAPES), *_SCOPED],
    "fa94251": [
        *(Case(kind, shape) for kind in _KINDS for shape in shapes.USER_SHAPES),
        *(Case("history", shape) for shape in shapes.AGENT_SHAPES),
        *(Case("history", shape, path=MESSAGES) for shape in shapes.MESSAGES_SHAPES),
        *(Case("history", shape, path=RESPONSES) for shape in shapes.RESPONSES_SHAPES),
        *(Case(kind, "plain", was_used=True) for kind in _KINDS),
        Case("default", "plain"),
        *_SCOPED,
    ],
}
"""By the release that wrote them. A release's cases never change once it is out."""
