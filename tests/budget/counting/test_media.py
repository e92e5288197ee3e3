"""An image, a sound or a video costs its allowance, whatever its size."""

import pytest

from budget.errors import InvalidRequestError
from tests.budget.counting.shapes import AGAIN, REPLY, USER, chat, say, text

DATA = "iVBORw0K" * 130_000


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def asking(*parts):
    return say("user", [text("What is this?"), *parts])


@pytest.mark.parametrize(
    "part",
    [
        image(f"data:image/png;base64,{DATA}"),
        {"image_url": f"data:image/png;base64,{DATA}"},
        {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"},
        {"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}},
        {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{DATA}"}},
        {"type": "hologram", "hologram": DATA},
    ],
)
def test_a_part_is_charged_the_allowance_and_marked(qwen, part):
    bare, prompt = qwen.prompt(chat(asking())), qwen.prompt(chat(asking(part)))
    assert prompt.tokens - bare.tokens in range(qwen.media_tokens, qwen.media_tokens + 3)
    assert bare.exact
    assert not prompt.exact


def test_ids_follow_the_content_of_an_image(qwen):
    first = qwen.prompt(chat(USER, REPLY, asking(image("data:,a")))).ids
    later = qwen.prompt(chat(USER, REPLY, asking(image("data:,a")), REPLY, AGAIN)).ids
    other = qwen.prompt(chat(USER, REPLY, asking(image("data:,b")))).ids
    assert later[: len(first)] == first != other
    before = qwen.prompt(chat(USER)).tokens
    assert other[:before] == first[:before]


def test_too_many_parts_are_refused(qwen):
    with pytest.raises(InvalidRequestError, match="at most 4096 media parts"):
        qwen.prompt(chat(asking(*[image("data:,a")] * 4097)))
