"""A bounded memory of encoded text."""

import threading

_ENTRY_BYTES = 160  # the key, the value's header and the table's slot


class Memo:
    """Maps the hash of a text to bytes, within `max_bytes`.

    Entries live in two generations. A hit in the old one moves to the young one, and when the young
    one fills half the space the old one goes. So the least recently used entries leave first, and
    a usual hit is one dictionary read with no lock.
    """

    def __init__(self, max_bytes: int) -> None:
        self._generation_bytes = max_bytes // 2
        self._young: dict[bytes, bytes] = {}
        self._old: dict[bytes, bytes] = {}
        self._young_bytes = 0
        self._lock = threading.Lock()

    def get(self, key: bytes) -> bytes | None:
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        size = len(value) + _ENTRY_BYTES
        if size > self._generation_bytes:
            return
        with self._lock:
            if self._young_bytes + size > self._generation_bytes:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            self._young[key] = value
            self._young_bytes += size
