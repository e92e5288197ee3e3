"""A shared map holds a small fact about each conversation, which all replicas should know."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

V = TypeVar("V", int, str)


class SharedMap(Generic[V]):
    """The map drops its oldest entry when full. Threads may read it, and the event loop writes.

    It works alone, and `Sharing` connects it to the other replicas' maps. A change can be lost on
    the way, so put an entry again whenever it is used.
    """

    def __init__(self, max_entries: int) -> None:
        self.publish: Callable[[int, V | None], None] | None = None
        self._max_entries = max_entries
        self._entries: OrderedDict[int, V] = OrderedDict()

    def get(self, key: int) -> V | None:
        return self._entries.get(key)

    def put(self, key: int, value: V | None) -> None:
        """Set an entry on every replica, or with None delete it."""
        if self.publish and (value is not None or key in self._entries):
            self.publish(key, value)
        self.apply(key, value)

    def apply(self, key: int, value: V | None) -> None:
        """Change this replica's map alone."""
        if value is None:
            self._entries.pop(key, None)
            return
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) > self._max_entries:
            self._entries.popitem(last=False)
