"""What the ways of finding workers have in common."""

from collections.abc import AsyncGenerator
from typing import Protocol

Urls = frozenset[str]


class DiscoveryError(Exception):
    """A source cannot say now which workers there are. The message is fit for a log."""


class Source(Protocol):
    name: str

    def follow(self) -> AsyncGenerator[Urls]:
        """Yields the whole set at once, and again whenever it may have changed."""
