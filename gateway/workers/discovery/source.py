"""This module defines the interface that each way of discovering workers implements."""

from collections.abc import AsyncGenerator
from typing import Protocol

Urls = frozenset[str]


class DiscoveryError(Exception):
    """A source cannot list its workers now. The message is safe to log."""


class Source(Protocol):
    """A discovery source reports a changing set of worker URLs."""

    name: str

    def follow(self) -> AsyncGenerator[Urls]:
        """Yields the whole set at once, and again whenever it may have changed."""
