"""A counted prompt, and what the cut needs from whatever counts it."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

ChatRequest = Mapping[str, Any]
"""A chat completion request, as parsed from JSON. Nothing in this package mutates one."""


@dataclass(frozen=True, slots=True)
class Prompt:
    """The token ids that the worker will see, as an array of type `I`.

    Where they cannot be known, as for an image, stand-in ids derived from the content take their
    place, so that the length is the estimate and equal content still hashes alike.
    """

    ids: "array[int]"
    exact: bool = True
    media_parts: int = 0

    @property
    def tokens(self) -> int:
        return len(self.ids)


class TokenCounter(Protocol):
    """Safe to call from several threads."""

    def __hash__(self) -> int:
        """What is remembered about a request is kept apart by counter."""

    @property
    def media_tokens(self) -> int:
        """What one image, audio or video part is charged."""

    def prompt(self, request: ChatRequest) -> Prompt:
        """Check the request's shape, render it and encode it."""

    def count(self, text: str) -> int:
        """The tokens of a text by itself. Repeats are cheap."""
