"""A conversation that comes to a periodic step, and a worker that summarises it."""

from aiohttp import web

from tests.budget.chats import prose, say
from tests.support.stub_worker import USAGE, answer

SETTINGS = {"summaries": {"every_turns": 8, "max_tokens": 150}}
SUMMARY_TURN, STEP_TURN = 5, 8
SUMMARY_OPENING = "[Summary of the conversation so far:"
RECORD_OPENING = "[Earlier replies were removed."


def talk(turns, topic="parcel"):
    messages = [say("user", f"Find my {topic}. Never call after six.")]
    for number in range(turns):
        messages += [say("assistant", prose(70, number)), say("user", f"Go on, part {number}.")]
    return {"messages": messages}


def completion(content, finish_reason="stop"):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return web.json_response({"choices": [choice], "usage": USAGE})


def is_brief(body):
    return "structured_outputs" in body


class Summariser:
    """Scripts a stub worker. No two of its summaries are alike."""

    def __init__(self, worker):
        self.worker, worker.reply = worker, self._reply
        self.write = self.numbered

    @property
    def briefs(self):
        return [sent.body for sent in self.worker.received if is_brief(sent.body)]

    async def numbered(self, request):
        return completion(f"User context: summary {len(self.briefs)}.")

    async def forwarded(self, gateway, body, **options):
        assert (await gateway.post(body, **options)).status == 200
        return next(sent.raw for sent in reversed(self.worker.received) if not is_brief(sent.body))

    async def _reply(self, request):
        return await (self.write if is_brief(await request.json()) else answer)(request)
