"""`ask_user` asks the user which earlier messages may go, and acts on the answer.

The question and the answer travel in the history that the client resends, so nothing is stored.
"""

import re
import unicodedata
from collections import Counter

from budget.chat.blocks import split_blocks
from budget.chat.text import own_text, placeholder_message
from budget.context import FitContext
from budget.errors import ContextOverflowError, QuestionForUser
from budget.fitted import Fitted
from budget.messages import Message, text_of
from budget.prompt import ChatRequest
from budget.records.wording import ASKING
from budget.rules import output_limit
from budget.spans import Kind
from budget.trim import Trimmer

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


def trim_or_ask(context: FitContext, trimmer: Trimmer, original_tokens: int) -> Fitted:
    """Makes the cuts that precede `ask_user`, and raises `QuestionForUser` if they are not enough.

    If no question can be asked, the cuts that follow `ask_user` are made as well.
    """
    rules, request = context.rules, trimmer.request
    fitted = trimmer.run(rules.order[: rules.order.index("ask_user")])
    tokens = fitted.prompt.tokens
    if rules.admits(tokens, output_limit(request)):
        return fitted
    if text := _question(context, request, tokens - rules.budget):
        overflow = ContextOverflowError(original_tokens, tokens, rules.budget, rules.window)
        raise QuestionForUser(text, overflow)
    return fitted if rules.order[-1] == "ask_user" else trimmer.run(rules.order)


def _question(context: FitContext, request: ChatRequest, excess_tokens: int) -> str | None:
    """Returns the question, or None if it would break the client or no answer could help."""
    messages, conversation = request["messages"], context.parse(request)
    newest = conversation.turns[-1].spans
    if messages[-1]["role"] != "user" or _expects_data(request):
        return None
    if any(span.kind in (Kind.TOOL_CALL, Kind.TOOL_RESULT) for span in newest):
        return None
    if split_blocks(own_text(messages[-1], context.rules.markers.tags))[0].tag:
        return None  # a program may have written this, and could not answer
    sizes: Counter[int] = Counter()
    unanswered = (_pending_index(messages), len(messages) - 1)
    for span in conversation.spans():
        if span.kind is Kind.USER_TEXT and span.address[0] not in unanswered:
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
    return "\n".join([f"{ASKING} {request_for_numbers}", "", *lines])


def apply_answers(request: ChatRequest, retrieval_tags: tuple[str, ...]) -> ChatRequest:
    """Removes the messages that each answer names, and the question and answer themselves."""
    messages: list[Message] = []
    user_indexes: list[int] = []
    for message in request["messages"]:
        is_answer = message["role"] == "user" and messages and _is_question(messages[-1])
        if is_answer and (
            chosen := _chosen_numbers(text_of(messages[-1]), own_text(message, retrieval_tags))
        ):
            messages.pop()
            for index in (user_indexes[n - 1] for n in chosen if 0 < n <= len(user_indexes)):
                messages[index] = placeholder_message(messages[index], _WITHDRAWN)
            _put_pending_last(messages)
        else:
            user_indexes += [len(messages)] if message["role"] == "user" else []
            messages.append(message)
    unchanged = len(messages) == len(request["messages"])
    return request if unchanged else {**request, "messages": messages}


def _pending_index(messages: list[Message]) -> int:
    """Returns the index of the message that awaits a reply, skipping any unclear answers."""
    index = len(messages) - 1
    while index >= 2 and _is_question(messages[index - 1]):
        if not messages[index]["role"] == messages[index - 2]["role"] == "user":
            break
        index -= 2
    return index


def _put_pending_last(messages: list[Message]) -> None:
    """Moves the pending message after the unclear answers, which stay as the user's words."""
    start = _pending_index(messages)
    if unclear := messages[start + 2 :: 2]:
        messages[start::2] = [*unclear, messages[start]]
        messages[start + 1 :: 2] = [{"role": "assistant", "content": _ASKED} for _ in unclear]


def _is_question(message: Message) -> bool:
    return message["role"] == "assistant" and text_of(message).lstrip().startswith(ASKING)


def _chosen_numbers(asked: str, answer: str) -> set[int]:
    """Returns the numbers that an answer chooses, or none unless all of it is understood."""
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
