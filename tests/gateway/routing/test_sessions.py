"""A conversation is known by the name that its client gives it."""

import pytest

from gateway.request.session import HEADERS, read_session
from tests.support.rig import ask


async def workers_used(gateway, requests):
    replies = [await gateway.post(body, headers=headers) for body, headers in requests]
    assert {reply.status for reply in replies} == {200}
    return len({reply.headers["x-warmgate-worker"] for reply in replies})


@pytest.fixture
async def gateway(rig):
    return await rig.gateway(*[await rig.stub() for _ in range(4)])


async def test_each_name_keeps_a_rewritten_conversation_on_its_worker(gateway):
    for name in HEADERS:
        requests = [(ask(f"{name} {n}"), {name: f"by {name}"}) for n in range(8)]
        assert await workers_used(gateway, requests) == 1
    requests = [(ask(f"body {n}", session_id="in the body"), None) for n in range(8)]
    assert await workers_used(gateway, requests) == 1


async def test_a_cache_key_tells_apart_conversations_that_open_alike(gateway):
    requests = [(ask("The same", prompt_cache_key=f"task {n}"), None) for n in range(24)]
    assert await workers_used(gateway, requests) > 1


async def test_conversations_that_share_a_cache_key_spread(gateway):
    requests = [(ask(f"Task {n}", prompt_cache_key="my-app"), None) for n in range(24)]
    assert await workers_used(gateway, requests) > 1


def test_a_header_comes_before_the_body_and_a_session_before_a_cache_key():
    fields = {"session_id": "b", "prompt_cache_key": "c"}
    assert read_session({"session-id": "a"}, fields).id == "a"
    assert read_session({"session-id": ""}, fields).id == "b"
    assert read_session({}, {**fields, "session_id": 7}).id == "c"
    assert read_session({}, {"prompt_cache_key": None}) is None


@pytest.mark.parametrize("value", ["x" * 129, "two\nlines", "not utf-8 \udcff"])
def test_a_name_that_is_unfit_for_a_log_is_hashed(value):
    one, other = (read_session({}, {"session_id": value + end}).id for end in "ab")
    assert one != other
    assert one.isalnum()
    assert len(one) == 32
