"""The conversations that the files in `stored/` were written for. Changing one orphans its entry.

An entry's key is a hash of what it covers, as the release read it. So each shape of message that
could be read in another way has conversations of its own.
"""

from dataclasses import dataclass, field

from tests.release.traffic import filler, say, tool_round
from tests.support.rig import CHAT
from tests.support.tenants import sent_by, tenancy

# Under each, only that kind of summary falls due, so a case has one entry.
BUDGETS = {
    "history": {"summaries": {"every_turns": 8, "max_tokens": 150}},
    "constraints": {"summaries": {"every_turns": 12}, "pools": {"user_constraints": 800}},
}
TASK = say("user", "Fix the build. Never push.")
REPLY = say("assistant", "I will run the tests.")
GO_ON = say("user", "Go on.")
OUTPUT = "$ pytest -q\nFAILED tests/test_io.py::test_read\n1 failed in 0.31s\nexit code 1"
REMINDER = "<system-reminder>The todo list is empty.</system-reminder>"
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}

# Each opening has one reply.
OPENINGS = {
    "plain": [TASK, REPLY, GO_ON],
    "second user message": [
        say("user", "<environment>cwd: /repo</environment>"),
        say("user", "<task>\nFix the build.\n</task>\nNever push."),
        REPLY,
        GO_ON,
    ],
    "tagged user text": [
        say("user", "<task>\nFix the build.\n</task>"),
        REPLY,
        say("user", "<feedback>\nNever push, and keep the old flags.\n</feedback>"),
    ],
    "tagged output": [TASK, REPLY, say("user", f"<output>\n{OUTPUT}\n</output>")],
    "untagged output": [TASK, REPLY, say("user", OUTPUT)],
    "pasted text": [TASK, REPLY, say("user", f"I get this:\n```\n{OUTPUT}\n```\nWhy?")],
    "later system message": [TASK, REPLY, say("system", "The todo list is empty."), GO_ON],
    "reminder in user message": [TASK, REPLY, say("user", f"{REMINDER}\nUse tabs.")],
    "tool result": [TASK, *tool_round("c1", "run", OUTPUT)],
    "skill result": [TASK, *tool_round("c1", "Skill", "# Releasing\nAlways sign the tag.")],
    "retrieved text": [TASK, *tool_round("c1", "search", "The build needs Python 3.11.")],
    "reasoning": [TASK, REPLY | {"reasoning": "The tests come first."}, GO_ON],
    "picture": [TASK, REPLY, say("user", [{"type": "text", "text": "See this."}, PICTURE])],
}


@dataclass(frozen=True)
class Case:
    """One conversation, for which the store holds a history summary or a list of constraints."""

    kind: str
    shape: str
    sender: str = ""
    path: str = CHAT
    fields: dict = field(default_factory=dict)

    def __str__(self):
        parts = (self.kind, self.shape, self.sender, *self.fields, self.path.rpartition("/")[2])
        return "-".join(filter(None, parts)).replace(" ", "_")

    @property
    def text(self):
        """What the worker wrote for it."""
        return f"- Stored for {self}."

    def settings(self, folder, store):
        # The entries grow older than any default would allow.
        kept = {"path": str(store), "idle_seconds": 2**31 - 1}
        tenants = tenancy(folder, **{self.sender: {}}) if self.sender else {}
        budget = BUDGETS[self.kind] | {"retrieval_tools": ["search"]}
        return {"context_budget": budget, "summary_store": kept, "media_tokens": 20, **tenants}

    async def send(self, gateway, *, at_step):
        """Sends the turn that orders the summary, or the later one at which it is first used."""
        if self.kind == "history":
            turns = [(filler(f"reply {n}", 12), f"Go on, step {n}.") for n in range(7)]
            turns = turns if at_step else turns[:4]
        else:
            # Each wish is so long that no reading of the opening moves the list to another turn.
            turns = [("Noted.", filler(f"wish {n}", 18)) for n in range(4)]
            turns = turns if at_step else turns[:3]
        turns[0] = (f"This is {self}.", turns[0][1])  # so that no two cases share a key
        system, messages = "You are a careful agent.", list(OPENINGS[self.shape])
        for reply, words in turns:
            messages += [say("assistant", reply), say("user", words)]
        body = {
            CHAT: {"messages": [say("system", system), *messages]},
            "/v1/messages": {"system": system, "messages": messages, "max_tokens": 16},
            "/v1/responses": {"instructions": system, "input": messages},
        }[self.path]
        headers = sent_by(self.sender) if self.sender else None
        reply = await gateway.post({"model": "stub", **body, **self.fields}, self.path, headers)
        assert reply.status == 200, reply.raw


CASES = [
    *(Case(kind, shape) for kind in ("history", "constraints") for shape in OPENINGS),
    Case("history", "plain", sender="acme"),
    Case("history", "plain", fields={"cache_salt": "salt"}),
    Case("history", "reminder in user message", path="/v1/messages"),
    Case("history", "second user message", path="/v1/responses"),
]
