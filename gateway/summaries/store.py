"""The interface that the SQLite and Valkey backends implement."""

from collections.abc import Sequence
from typing import Protocol

FORMAT_VERSION = 1
"""The table's name and every key include this, so that two releases can share a store."""

TIMEOUT_SECONDS = 1


class StoreError(Exception):
    """The store cannot be used now. The message holds no summary and no password."""


class Store(Protocol):
    """A backend is a bounded key-value store. Its methods block, and are thread-safe."""

    def read(self, keys: Sequence[str]) -> list[str | None]:
        """Return each key's value or None, and mark the keys that are found as recently used."""

    def set_if_absent(self, key: str, value: str) -> str:
        """Store the value unless the key has one, and return the key's value."""

    def close(self) -> None: ...
