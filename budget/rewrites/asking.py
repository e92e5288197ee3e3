"""Asks the user which earlier messages may go, and acts on the answer.

Both travel in the history that the client resends, so nothing is stored.
"""

import re
import unicodedata
from collections import Counter

from budget.chat.text import own_text, stand_in
from budget.cutting.spans import Conversation, Kind
from budget.messages import Message, text_of
from budget.prompt import ChatRequest

_OPENING = "This conversation no longer fits my memory. Which of your earlier messages may go?"
_WITHDRAWN = "[The user withdrew this message.]"
_ASKED = "[The user was asked which earlier messages may go.]"
_MAX_LISTED = 40
_QUOTED_CHARS = 80
_LISTED = re.compile(r"^(\d{1,9})\. “", re.MULTILINE)
_NUMBERS = re.compile(r"(\d{1,9})(?:\s*(?:[-–~到至]|to|through)\s*(\d{1,9}))?")
# Any other word, such as "keep" or "not", could turn the meaning round.
_FILLER = re.compile(
    r"\b(?:drop|remove|delete|forget|discard|messages?|numbers?|please|and|you|can|may|go|ok(?:ay)?"
    r"|yes|the|of|them|thanks)\b|[删除掉去第条和请消息可以吧]|[\s\ufeff,.;:!#&+、。\"'“”]"
)
_FIXES_THE_REPLY = ("structured_outputs", "guided_json", "guided_regex", "guided_choice")


def question(request: ChatRequest, conversation: Conversation, excess_tokens: int) -> str | None:
    """None where a question would break the client, or no answer could make the request fit."""
    messages = request["messages"]
    newest = conversation.turns[-1].spans
    if messages[-1]["role"] != "user" or _expects_data(request):
        return None
    if any(span.kind in (Kind.CALL, Kind.RESULT) for span in newest):
        return None
    sizes: Counter[int] = Counter()
    unanswered = (_waiting(messages), len(messages) - 1)
    for span in conversation.spans():
        if span.kind is Kind.WORDS and span.address[0] not in unanswered:
            sizes[span.address[0]] += span.tokens
    listed = dict(sizes.most_common(_MAX_LISTED))
    if sum(listed.values()) < excess_tokens:
        return None
    user_indexes = (i for i, message in enumerate(messages) if message["role"] == "user")
    lines = [
        f"{number}. “{_quote(messages[index])}” ({listed[index]} tokens)"
        for number, index in enumerate(user_indexes, 1)
        if index in listed
    ]
    request_for_numbers = f"Reply with their numbers alone. About {excess_tokens} tokens must go."
    return "\n".join([f"{_OPENING} {request_for_numbers}", "", *lines])


def apply_answers(request: ChatRequest, retrieval_tags: tuple[str, ...]) -> ChatRequest:
    """Drops what each answer names, then the question and the answer themselves."""
    messages: list[Message] = []
    user_indexes: list[int] = []
    for message in request["messages"]:
        is_answer = message["role"] == "user" and messages and _is_question(messages[-1])
        if is_answer and (
            named := _named(text_of(messages[-1]), own_text(message, retrieval_tags))
        ):
            messages.pop()
            for index in (user_indexes[n - 1] for n in named if 0 < n <= len(user_indexes)):
                messages[index] = stand_in(messages[index], _WITHDRAWN)
            _put_waiting_last(messages)
        else:
            user_indexes += [len(messages)] if message["role"] == "user" else []
            messages.append(message)
    unchanged = len(messages) == len(request["messages"])
    return request if unchanged else {**request, "messages": messages}


def _waiting(messages: list[Message]) -> int:
    """The message that awaits a reply: the last, or the one before any unclear answers."""
    index = len(messages) - 1
    while index >= 2 and _is_question(messages[index - 1]):
        if not messages[index]["role"] == messages[index - 2]["role"] == "user":
            break
        index -= 2
    return index


def _put_waiting_last(messages: list[Message]) -> None:
    """Unclear answers are the user's words and may say anything, so they stay, ahead of it."""
    start = _waiting(messages)
    if unclear := messages[start + 2 :: 2]:
        messages[start::2] = [*unclear, messages[start]]
        messages[start + 1 :: 2] = [{"role": "assistant", "content": _ASKED} for _ in unclear]


def _is_question(message: Message) -> bool:
    return message["role"] == "assistant" and text_of(message).lstrip().startswith(_OPENING)


def _named(asked: str, answer: str) -> set[int]:
    """Empty unless the whole answer is understood, and every number in it was listed."""
    listed = set(map(int, _LISTED.findall(asked)))
    answer = unicodedata.normalize("NFKC", answer).casefold()
    rest = _FILLER.sub("", _NUMBERS.sub(" ", answer))
    ranges = [(int(first), int(last or first)) for first, last in _NUMBERS.findall(answer)]
    if rest in ("all", "全部") and not ranges:
        return listed
    if rest or not all(first in listed and last in listed for first, last in ranges):
        return set()
    return {number for number in listed if any(first <= number <= last for first, last in ranges)}


def _expects_data(request: ChatRequest) -> bool:
    return (
        request.get("response_format") not in (None, {"type": "text"})
        or request.get("tool_choice") not in (None, "auto", "none")
        or any(request.get(field) is not None for field in _FIXES_THE_REPLY)
    )


def _quote(message: Message) -> str:
    text = " ".join(text_of(message)[: 4 * _QUOTED_CHARS].split())
    return text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "…"
