"""What must hold for every fitted request."""

import json
import re
from itertools import pairwise

RECALL_IN_JSON = re.compile(r"<earlier_messages>.*?</earlier_messages>\\n\\n")


def text_of(message):
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


def all_text(request):
    return "\n".join(map(text_of, request["messages"]))


def calls(request):
    return [call for message in request["messages"] for call in message.get("tool_calls") or ()]


def without_recall(messages):
    return json.loads(RECALL_IN_JSON.sub("", json.dumps(messages)))


def extends(earlier, later):
    """Whether the later request only adds messages, but for the last question's recall block."""
    before = earlier["messages"]
    after = later["messages"][: len(before)]
    users = [at for at, message in enumerate(before) if "<earlier_messages>" in text_of(message)]
    tail = users[-1] if users else len(before)
    return after[:tail] == before[:tail] and without_recall(after) == without_recall(before)


def steps_among(fits):
    return sum(not extends(a.request, b.request) for a, b in pairwise(fits))


def assert_pairs_whole(request):
    waiting = []
    for message in request["messages"]:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    assert not waiting


def assert_pinned_text_kept(sent, fitted):
    """Only archiving removes the user's words, and it takes the oldest."""
    got = fitted.request
    assert got["messages"][:2] == sent["messages"][:2]
    assert got.get("tools") == sent.get("tools")
    rules = re.compile(r"Rule \d+: keep it short\.")
    kept = rules.findall(all_text({"messages": without_recall(got["messages"])}))
    said = rules.findall(all_text(sent))
    is_archived = "archive_user_text" in [cut.step for cut in fitted.cuts]
    assert kept == (said[-len(kept) :] if is_archived else said)


def assert_sound(sent, fitted, budget, counter, suffix=""):
    got = fitted.request
    assert fitted.prompt == counter.prompt(got)
    assert fitted.prompt.tokens <= budget
    assert_pairs_whole(got)
    assert all(call in calls(sent) for call in calls(got))
    for message in got["messages"]:
        if message["role"] == "tool" and text_of(message).startswith(('[{"', '{"')):
            json.loads(text_of(message).removesuffix(suffix))
    pools = fitted.pools().values()
    assert sum(pool.tokens for pool in pools) == fitted.prompt.tokens
    assert sum(pool.original_tokens for pool in pools) == fitted.original_tokens
    assert min(min(pool.tokens, pool.original_tokens) for pool in pools) >= 0
    saved = sum(cut.saved_tokens for cut in fitted.cuts)
    assert saved == fitted.original_tokens - fitted.prompt.tokens
