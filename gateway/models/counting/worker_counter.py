"""Workers count the tokens of a model whose prompts cannot be rendered here."""

import asyncio
from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field

import msgspec
from xxhash import xxh3_64_intdigest

from budget import InvalidRequestError
from budget.serving import (
    ChatRequest,
    ChatTokenizer,
    Prompt,
    TemplateError,
    TokenEstimator,
    placeholder_ids,
    without_media,
)
from gateway.base.errors import unavailable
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


@dataclass(slots=True)
class WorkerCounter:
    """A worker counter serves one request from a thread, and calls `/tokenize` on the event loop.

    A worker counts whole prompts. `count` estimates the parts of a conversation locally to plan a
    cut, so the number of calls does not grow with the conversation.
    """

    scope: Hashable
    """Counters with equal scopes give equal answers, and share cached counts."""
    estimator: ChatTokenizer | TokenEstimator = field(compare=False)
    media_tokens: int = field(compare=False)
    workers: list[Worker] = field(compare=False)
    connections: Connections = field(compare=False)
    _loop: asyncio.AbstractEventLoop = field(
        default_factory=asyncio.get_running_loop, compare=False
    )
    _text_calls: int = field(default=0, compare=False)

    def __hash__(self) -> int:
        return hash(self.scope)

    @property
    def merges_inline_system(self) -> bool:
        return isinstance(self.estimator, TokenEstimator) or self.estimator.merges_inline_system

    @property
    def has_estimated(self) -> bool:
        return self._text_calls > MAX_TEXT_CALLS

    def count(self, text: str) -> int:
        return self.estimator.count(text)

    def prompt(self, request: ChatRequest) -> Prompt:
        request, media_parts = without_media(request, self.media_tokens)
        # A conversation keeps to one worker, in case they differ while they are being replaced.
        first_question = next((m for m in request["messages"] if m["role"] == "user"), None)
        affinity_key = xxh3_64_intdigest(msgspec.json.encode(first_question))
        body = chat_body(request)
        try:
            try:
                ids = self._ask(body, affinity_key)
            except RefusedError as error:
                if error.param != "chat_template":  # Mistral's tokenizers take no kwargs
                    raise
                ids = self._ask(chat_body(request, repeat_in_kwargs=False), affinity_key)
        except RefusedError as error:
            if not error.too_long:
                message = f"The worker refuses this request: {str(error)[:300]}"
                raise TemplateError(message, "messages") from None
            return Prompt(self._too_long(body.decode()), exact=False, media_parts=media_parts)
        return Prompt(ids, exact=not media_parts, media_parts=media_parts)

    def encode(self, text: str, add_special_tokens: bool = False) -> "array[int]":
        self._text_calls += 1
        if not text or self._text_calls > MAX_TEXT_CALLS:
            return array("I", placeholder_ids(text.encode(), self.count(text)))
        body = text_body(text, add_special_tokens)
        try:
            return self._ask(body, xxh3_64_intdigest(body))
        except RefusedError as error:
            if not error.too_long:
                message = f"The worker refuses this prompt: {str(error)[:300]}"
                raise InvalidRequestError(message, "prompt") from None
            return self._too_long(text)

    def _too_long(self, text: str) -> "array[int]":
        """Return placeholder ids for a prompt that a worker found too long to tokenize."""
        window = max((w.card.window or 0 for w in self.workers if w.card), default=0)
        return array("I", placeholder_ids(b"", max(self.count(text), window + 1)))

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
