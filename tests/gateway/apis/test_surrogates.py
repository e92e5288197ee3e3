import json

import pytest

from tests.gateway.apis.forms import FORMS, MESSAGES, RESPONSES
from tests.support.rig import CHAT, ask


def conversation(result):
    call = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "A whole 😀, and the text \\ud83d."},
        {"role": "user", "content": "Read it."},
        {"role": "assistant", "content": "I will.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": result},
        {"role": "user", "content": "Go on."},
    ]
    return {"model": "stub", "messages": messages}


@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize(
    ("path", "result", "place"),
    [
        (CHAT, "Good \ud83d", "messages[3].content"),
        (MESSAGES, "Good \ud83d and more", "messages[2].content[0].content"),
        (RESPONSES, "Good \ude00", "input[3].output"),
    ],
)
async def test_half_an_emoji_is_refused_by_its_place(rig, path, result, place, escaped):
    client = await rig.gateway(await rig.stub())
    text = json.dumps(FORMS[path](conversation(result)), ensure_ascii=escaped)
    reply = await client.post(text.encode(errors="surrogatepass"), path)
    assert reply.status == 400
    half = f"half of a UTF-16 surrogate pair, \\u{ord(result[5]):x}, at character 5."
    assert reply.error["message"].startswith(f"{place} holds {half}")


async def test_a_key_can_hold_it_too_and_broken_json_is_still_called_that(rig):
    client = await rig.gateway(await rig.stub())
    assert (await client.post(ask(metadata={"a\ud83d": 1}))).error["param"] == "metadata.a?"
    assert "not valid JSON" in (await client.post(b'{"a": "\\ud83d", ')).error["message"]
