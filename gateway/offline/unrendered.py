"""A chat template may leave out tools, calls or a whole role. That shows only by trying it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from budget import InvalidRequestError
from budget.serving import ChatRequest, Message, TokenCounter, text_of
from gateway.offline.setups import Setup
from gateway.offline.traffic import Traffic, TrafficRequest
from gateway.protocols.uncounted import MAX_WARNINGS, Uncounted


def file_warnings(traffic: Traffic, setups: Iterable[Setup]) -> list[str]:
    last = [turns[-1] for turns in traffic.conversations]
    counters = {id(setup.context.counter): setup.context.counter for setup in setups}
    left_out = (warning for counter in counters.values() for warning in unrendered(last, counter))
    return [*traffic.warnings, *dict.fromkeys(left_out)]


def unrendered(requests: Iterable[TrafficRequest], counter: TokenCounter) -> Iterator[str]:
    """Yield a warning for each kind of content whose first use has no effect on the prompt."""
    tried: set[str] = set()
    for turn in requests:
        request = {**turn.saved.chat, "messages": turn.messages}
        for what, place, changed in _changes(turn, request, tried):
            with suppress(InvalidRequestError):  # a refusal is reported when the request is fitted
                if counter.prompt(request).ids == counter.prompt(changed).ids:
                    cause = f"the model's chat template leaves out {what}"
                    yield f"{turn.place}: {Uncounted(place, cause)}"


def _changes(
    turn: TrafficRequest, request: ChatRequest, tried: set[str]
) -> Iterator[tuple[str, str, ChatRequest]]:
    def is_new(what: str) -> bool:
        new = what not in tried and len(tried) < MAX_WARNINGS
        tried.add(what)
        return new

    for key in ("tools", "documents"):
        if request.get(key) and is_new(key):
            yield key, key, {name: value for name, value in request.items() if name != key}
    messages, saved = request["messages"], turn.saved
    for index, message in enumerate(messages):
        edits: dict[str, Message] = {}
        if text := text_of(message):
            edits[f"{message['role'][:64]} messages"] = {"content": f"Changed. {text}"}
        if message.get("tool_calls"):
            edits["tool calls"] = {"tool_calls": []}
        for what in filter(is_new, edits):
            entry = saved.entries[index] if saved.entries else index
            place = (
                f"{saved.protocol.entries_field}[{entry}]" if entry >= 0 else "The system prompt"
            )
            edited = [*messages[:index], message | edits[what], *messages[index + 1 :]]
            yield what, place, {**request, "messages": edited}
