"""The gateway knows a worker's refusals by their wording, which vLLM could change."""

import pytest

from gateway.request.outcome import HttpReply
from gateway.workers.refusals import says_too_long
from tests.gateway.apis.forms import FORMS
from tests.support.models import SMOLLM2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", FORMS)
async def test_a_prompt_that_is_too_long_is_known_as_such(rig, engine_pair, path, stream):
    worker = await rig.client(engine_pair[0].url, "")
    messages = [{"role": "system", "content": "Hi."}, {"role": "user", "content": "a b " * 2100}]
    body = FORMS[path]({"model": SMOLLM2, "messages": messages})
    reply = await worker.post(
        {**body, "stream": stream}, path, {"Content-Type": "application/json"}
    )
    assert says_too_long(HttpReply(reply.status, {}, reply.raw)), reply.raw
