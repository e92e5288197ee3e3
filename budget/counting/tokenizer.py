"""The chat tokenizer joins a model's tokenizer and its chat template into one `TokenCounter`."""

import secrets
from array import array
from collections.abc import Mapping
from copy import copy
from datetime import tzinfo
from functools import lru_cache
from typing import Any, Self

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from budget.counting.loading import LoadedTokenizer, load_tokenizer
from budget.counting.media import MediaParts
from budget.counting.pieces import Pieces
from budget.counting.resume import resumed_prompt
from budget.counting.shapes import flag
from budget.counting.variables import check_template_kwargs, variables
from budget.errors import InvalidRequestError, TemplateError, TokenizerError
from budget.memo import Memo
from budget.prompt import ChatRequest, Prompt

_MAX_VIEWS = 4096
_ID_BYTES = array("I").itemsize
HARMONY_TOKEN = "<|constrain|>"
"""This is one token only in a vocabulary for Harmony, the prompt format of gpt-oss."""


class ChatTokenizer:
    """A chat tokenizer gives the token ids that vLLM will see. Threads can share it."""

    has_estimated = False

    def __init__(
        self,
        loaded: LoadedTokenizer,
        template_kwargs: Mapping[str, Any],
        media_tokens: int,
        memo: Memo,
    ) -> None:
        self._encoder, self._templates, self.window = loaded
        self._defaults, self.media_tokens = template_kwargs, media_tokens
        self.fast = self._encoder.fast
        self.prints_date = any(template.prints_date for template in self._templates.values())
        self.has_checkpoints = all(t.has_checkpoints for t in self._templates.values())
        default = self._templates.get("default")
        self.merges_inline_system = default is None or default.merges_inline_system
        """vLLM's `/v1/messages` moves later system messages into the first, for such a template."""
        self._memo = memo
        self._seed = secrets.randbits(64)  # secret, so that nobody can prepare a hash collision
        self._pieces = Pieces(self._encoder, memo, self._seed)
        self._zone: tzinfo | None = None
        self._view = lru_cache(_MAX_VIEWS)(self._new_view)

    @classmethod
    def load(
        cls,
        source: str,
        *,
        chat_template: str | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        media_tokens: int = 1024,
        hub_seconds: float | None = None,
        memo: Memo | None = None,
    ) -> Self:
        """Loads a hub model or a folder. No code of the model's is run.

        `chat_template` (its text) and `template_kwargs` mirror the worker's `--chat-template` and
        `--default-chat-template-kwargs`. If the hub is silent for `hub_seconds`, only files that
        were downloaded before are used.
        """
        if media_tokens < 1:
            raise TokenizerError("media_tokens must be at least 1.")
        defaults = dict(template_kwargs or {})
        try:
            check_template_kwargs(defaults)
        except InvalidRequestError as error:
            raise TokenizerError(str(error)) from None
        loaded = load_tokenizer(source, chat_template, hub_seconds)
        return cls(loaded, defaults, media_tokens, memo or Memo())

    def __hash__(self) -> int:
        return hash((self._seed, repr(self._zone), self.media_tokens))

    @property
    def uses_harmony(self) -> bool:
        return self.count(HARMONY_TOKEN) == 1

    def scoped(self, salt: str) -> "ChatTokenizer":
        """Returns a view whose cached texts are apart from other salts', within the same bound."""
        seed = xxh3_64_intdigest(salt.encode(errors="surrogatepass"), self._seed)
        return self._view(seed, self._zone)

    def in_zone(self, zone: tzinfo) -> "ChatTokenizer":
        """Returns a view whose template prints the date of that time zone, not this machine's."""
        return self._view(self._seed, zone)

    def with_media_tokens(self, media_tokens: int) -> Self:
        """Returns a view that charges a media part this many tokens."""
        if media_tokens == self.media_tokens:
            return self
        view = copy(self)
        view.media_tokens = media_tokens
        return view

    def prompt(self, request: ChatRequest) -> Prompt:
        """Returns a request's ids, or raises `InvalidRequestError` (or `TemplateError`)."""
        if not isinstance(request, Mapping):
            raise InvalidRequestError("The request must be an object.")
        values = variables(request, self._defaults)
        with_special = flag(request, "add_special_tokens")
        templates = self._templates
        template = (request.get("tools") and templates.get("tool_use")) or templates.get("default")
        if not template:
            raise TemplateError("This model has no chat template.", "messages")
        messages = request.get("messages")
        ids, history = resumed_prompt(template, messages, values, self._zone, self._pieces)
        if ids is not None:
            return Prompt(self._array(ids, bool(with_special)), history=history)
        media = MediaParts()
        text = template.render(messages, values, media, self._zone)
        segments = media.splice(text, self.media_tokens) if media.parts else [text]
        ids, exact = self._pieces.encode(segments)
        is_exact = exact and not media.parts
        return Prompt(self._array(ids, bool(with_special)), is_exact, len(media.parts), history)

    def count(self, text: str) -> int:
        # Text parsed out of a JSON result can hold half a surrogate pair; it still has a size.
        data = text.encode(errors="replace")
        key = b"count" + xxh3_128_digest(data, self._seed)
        tokens: int | None = self._memo.find(key)
        if tokens is None:
            tokens = len(self._pieces.fresh_ids(data)) // _ID_BYTES
            self._memo.put(key, tokens)
        return tokens

    def encode(self, text: str, add_special_tokens: bool = False) -> "array[int]":
        """Returns the ids of a text, with no template around it."""
        return self._array(self._pieces.encode([text])[0], add_special_tokens)

    def _new_view(self, seed: int, zone: tzinfo | None) -> Self:
        view = copy(self)
        view._seed, view._zone = seed, zone
        view._pieces = Pieces(self._encoder, self._memo, seed)
        return view

    def _array(self, ids: bytes, with_special: bool) -> "array[int]":
        encoder = self._encoder
        return array("I", encoder.before + ids + encoder.after if with_special else ids)
