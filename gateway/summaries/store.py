"""What both stores do. Their methods block, and are safe to call from several threads."""

from collections.abc import Sequence
from typing import Protocol

FORMAT_VERSION = 1
"""In the name of the table and of every key, so that two releases can share a store."""

TIMEOUT_SECONDS = 1


class StoreError(Exception):
    """The store cannot be used now. The message holds no summary and no password."""


class Store(Protocol):
    def read(self, keys: Sequence[str]) -> list[str | None]:
        """Counts as a use of each key that it finds."""

    def settle(self, key: str, value: str) -> str:
        """Stores the value unless the key has one, and returns whichever it has then."""

    def close(self) -> None: ...
