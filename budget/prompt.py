"""A token counter turns a chat request into a prompt."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from budget.history import History

ChatRequest = Mapping[str, Any]
"""A chat request is a parsed Chat Completions body. Nothing in this package mutates one."""


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt is the token ids that the worker will see, as an array of type `I`.

    Where they cannot be known, as for an image, placeholder ids derived from the content are used,
    so that the length is the estimate and equal content still hashes alike.
    """

    ids: "array[int]"
    exact: bool = True
    media_parts: int = 0
    history: History | None = field(default=None, compare=False, repr=False)
    """A counter that has made the history of the messages passes it on."""

    @property
    def tokens(self) -> int:
        return len(self.ids)


class TokenCounter(Protocol):
    """A token counter tokenizes requests and texts, and is safe to call from several threads."""

    def __hash__(self) -> int:
        """Returns a key for cached results, which no counter with other results ever has."""

    @property
    def media_tokens(self) -> int:
        """Returns the tokens that one image, audio or video part is charged."""

    def prompt(self, request: ChatRequest) -> Prompt:
        """Checks the request's shape, renders it and encodes it."""

    def count(self, text: str) -> int:
        """Returns the number of tokens in a text by itself. Repeated calls are cheap."""
