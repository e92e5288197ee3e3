"""`x-warmgate-pool` in the other two APIs."""

import pytest

from tests.gateway.apis.forms import MESSAGES, RESPONSES, quiet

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


@pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
@pytest.mark.parametrize("sentences", [1, 1000])
async def test_marked_text_may_be_cut_and_no_mark_is_forwarded(rig, path, sentences):
    worker = await rig.stub()
    worker.reply = quiet
    gateway = await rig.gateway(worker)
    for entries in forms(path, "Returns are free.\n\n" * sentences):
        reply = await gateway.post({"messages" if path == MESSAGES else "input": entries}, path)
        assert reply.status == 200, reply.raw
        forwarded = worker.received[-1].raw.decode()
        assert "x-warmgate-pool" not in forwarded
        assert QUESTION in forwarded
        assert ("image" in forwarded) == ("image" in str(entries))
    assert await gateway.metric("cuts_total", step="shrink_retrieval") == (
        4 if sentences > 1 else 0
    )
