"""`x-warmgate-pool` in the other two APIs."""

import pytest

from tests.budget.chats import opening, prose, tool_round
from tests.gateway.apis.forms import FORMS, MESSAGES, RESPONSES, quiet

RETRIEVED = {"x-warmgate-pool": "retrieval"}
QUESTION = "Can I return this?"
IMAGES = {
    MESSAGES: {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
    RESPONSES: {"type": "input_image", "image_url": "data:,"},
}


def forms(path, passage):
    kind = "text" if path == MESSAGES else "input_text"
    marked, question = (
        {"type": kind, "text": passage, **RETRIEVED},
        {"type": kind, "text": QUESTION},
    )
    last = {"role": "user", "content": QUESTION}
    yield [{"role": "user", "content": [marked, question]}]
    yield [{"role": "user", "content": [marked, question, IMAGES[path] | RETRIEVED]}]
    yield [{"role": "user", "content": [marked]}, last]
    yield [{"role": "user", "content": passage, **RETRIEVED}, last]
    if path == RESPONSES:
        yield [{"type": "agent_message", "content": [marked]}, last]


@pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
@pytest.mark.parametrize("sentences", [1, 1000])
async def test_marked_text_may_be_cut_and_no_mark_is_forwarded(rig, path, sentences):
    worker = await rig.stub()
    worker.reply = quiet
    gateway = await rig.gateway(worker)
    conversations = list(forms(path, "Returns are free.\n\n" * sentences))
    for entries in conversations:
        reply = await gateway.post({"messages" if path == MESSAGES else "input": entries}, path)
        assert reply.status == 200, reply.raw
        forwarded = worker.received[-1].raw.decode()
        assert "x-warmgate-pool" not in forwarded
        assert QUESTION in forwarded
        assert ("image" in forwarded) == ("image" in str(entries))
    assert await gateway.metric("cuts_total", step="shrink_retrieval") == (
        len(conversations) if sentences > 1 else 0
    )


@pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
@pytest.mark.parametrize("place", ["result", "text", "image"])
async def test_a_mark_anywhere_in_a_tool_result_pins_it(rig, path, place):
    def mark(here):
        return {"x-warmgate-pool": "user_constraints"} if here == place else {}

    worker = await rig.stub()
    worker.reply = quiet
    gateway = await rig.gateway(worker)
    rounds = (tool_round(n, prose(900, n), text="Next.") for n in range(12))
    chat = {"model": "stub", "messages": opening() + [m for turn in rounds for m in turn]}
    request, kind = FORMS[path](chat), "text" if path == MESSAGES else "input_text"
    parts = [
        {"type": kind, "text": prose(100, "rules"), **mark("text")},
        {"type": kind, "text": "The end."},
        IMAGES[path] | mark("image"),
    ]
    if path == MESSAGES:
        request["messages"][2]["content"][0] |= {"content": parts, **mark("result")}
    else:
        request["input"][3] |= {"output": parts, **mark("result")}
    reply = await gateway.post(request, path)
    assert reply.status == 200, reply.raw
    forwarded = worker.received[-1].raw.decode()
    assert "x-warmgate-pool" not in forwarded
    assert prose(900, 1) not in forwarded
    assert place == "image" or prose(100, "rules") in forwarded
    assert place == "text" or "image" in forwarded
