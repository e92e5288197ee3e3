"""Workers count the tokens of a model whose prompts cannot be rendered here."""

import asyncio
import json
from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field

import msgspec
from xxhash import xxh3_64_intdigest

from budget.serving import (
    ChatRequest,
    ChatTokenizer,
    Prompt,
    TokenEstimator,
    placeholder_ids,
    without_media,
)
from gateway.base.errors import unavailable
from gateway.models.counting.conversion import Conversion
from gateway.models.counting.tokenize import (
    TOKENIZE_SECONDS,
    NoAnswerError,
    RefusedError,
    chat_body,
    text_body,
    tokenize,
)
from gateway.workers.connections import Connections
from gateway.workers.worker import Worker

MAX_WORKERS_TRIED = 2
MAX_TEXT_CALLS = 8
"""One request makes at most this many calls. Further prompts of a batch are estimated."""
PREAMBLE_TOKENS = 200
"""An estimate allows this much for a template's own text, such as how to call a tool."""


@dataclass(slots=True)
class WorkerCounter:
    """A worker counter serves one request from a thread, and calls `/tokenize` on the event loop.

    A worker counts whole prompts. `count` estimates the parts of a conversation locally to plan a
    cut, so the number of calls does not grow with the conversation. What `/tokenize` refuses is
    estimated, since only the route that generates can judge a request.
    """

    scope: Hashable
    """Counters with equal scopes give equal answers, and share cached counts."""
    estimator: ChatTokenizer | TokenEstimator = field(compare=False)
    conversion: Conversion = field(compare=False)
    media_tokens: int = field(compare=False)
    workers: list[Worker] = field(compare=False)
    connections: Connections = field(compare=False)
    _loop: asyncio.AbstractEventLoop = field(
        default_factory=asyncio.get_running_loop, compare=False
    )
    has_estimated: bool = field(default=False, compare=False)
    _text_calls: int = field(default=0, compare=False)

    def __hash__(self) -> int:
        return hash(self.scope)

    @property
    def merges_inline_system(self) -> bool | None:
        return self.conversion.merges_inline_system

    @property
    def uses_harmony(self) -> bool:
        return self.conversion.uses_harmony

    def count(self, text: str) -> int:
        return self.estimator.count(text)

    def prompt(self, request: ChatRequest) -> Prompt:
        request, media_parts = without_media(request, self.media_tokens)
        # A conversation keeps to one worker, in case they differ while they are being replaced.
        first_question = next((m for m in request["messages"] if m["role"] == "user"), None)
        affinity_key = xxh3_64_intdigest(msgspec.json.encode(first_question))
        try:
            ids = self._ask_chat(request, affinity_key)
        except RefusedError as error:
            entries = [request.get("tools"), request.get("documents"), *request["messages"]]
            texts = [json.dumps(entry, ensure_ascii=False) for entry in entries if entry]
            ids = array("I", placeholder_ids(b"", PREAMBLE_TOKENS))
            return Prompt(ids + self._estimate(texts, error.too_long), False, media_parts)
        # A tool choice changes some models' prompts, and `/tokenize` takes none.
        has_choice = request.get("tools") and request.get("tool_choice") not in (None, "auto")
        return Prompt(ids, not (media_parts or has_choice), media_parts)

    def encode(self, text: str, add_special_tokens: bool = False) -> "array[int]":
        if not text:
            return array("I")
        self._text_calls += 1
        too_long = False
        if self._text_calls <= MAX_TEXT_CALLS:
            body = text_body(text, add_special_tokens)
            try:
                return self._ask(body, xxh3_64_intdigest(body))
            except RefusedError as error:
                too_long = error.too_long
        self.has_estimated = True
        return self._estimate([text], too_long)

    def _estimate(self, texts: list[str], too_long: bool) -> "array[int]":
        """Return placeholder ids for each text, so that a longer conversation keeps its prefix."""
        ids = array("I", b"".join([placeholder_ids(t.encode(), self.count(t)) for t in texts]))
        if too_long:
            window = max((w.card.window or 0 for w in self.workers if w.card), default=0)
            ids.frombytes(placeholder_ids(b"", max(0, window + 1 - len(ids))))
        return ids

    def _ask_chat(self, request: ChatRequest, affinity_key: int) -> "array[int]":
        body = chat_body(request)
        try:
            return self._ask(body, affinity_key)
        except RefusedError as error:
            if error.too_long or (other := chat_body(request, for_mistral=True)) == body:
                raise
        return self._ask(other, affinity_key)

    def _ask(self, body: bytes, affinity_key: int) -> "array[int]":
        order = sorted(self.workers, key=lambda w: xxh3_64_intdigest(w.url.encode(), affinity_key))
        cause = "none is up"
        for worker in order[:MAX_WORKERS_TRIED]:
            call = tokenize(self.connections, worker.url, body)
            answer = asyncio.run_coroutine_threadsafe(call, self._loop)
            try:
                return answer.result(TOKENIZE_SECONDS + 1)
            except (NoAnswerError, TimeoutError) as error:
                cause = str(error) or "timed out"
        raise unavailable(f"This model is counted by its workers, and none answers: {cause}.")
