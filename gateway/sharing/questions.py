"""A replica asks its peers for what only a page needs, so that no request pays to publish it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from gateway.sharing.messages import Answer, Question

ANSWER_SECONDS = 1


@dataclass(slots=True)
class _Open:
    awaited: set[str]
    answers: dict[str, bytes] = field(default_factory=dict)
    is_complete: asyncio.Event = field(default_factory=asyncio.Event)


class Questions:
    def __init__(self, send: Callable[[Question], None]) -> None:
        self._send = send
        self._numbers = count()
        self._open: dict[int, _Open] = {}

    async def ask(self, peers: list[str], topic: str, arguments: list[str]) -> dict[str, bytes]:
        """Return the answer of each peer that gives one in time."""
        if not peers:
            return {}
        number = next(self._numbers)
        question = self._open[number] = _Open(set(peers))
        self._send(Question(number, topic, arguments))
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(question.is_complete.wait(), ANSWER_SECONDS)
        finally:
            del self._open[number]
        return question.answers

    def receive(self, answer: Answer) -> None:
        if question := self._open.get(answer.number):
            question.answers[answer.sender] = bytes(answer.value)
            if question.awaited <= question.answers.keys():
                question.is_complete.set()
