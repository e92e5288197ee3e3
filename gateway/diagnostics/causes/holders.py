"""The worker that last served each conversation, which tells a lost cache from a full one."""

from collections.abc import Callable
from typing import NamedTuple

from gateway.diagnostics.causes.recent import GenerationalCache

_MAX_BYTES = 3 << 20
_ENTRY_BYTES = 250

WasLost = Callable[[str, float], bool]
"""It says whether the worker at a URL has been away since a time."""


class Holder(NamedTuple):
    worker: str
    since: float
    conversation_key: int


class Holders:
    def __init__(self) -> None:
        self._holders: GenerationalCache[Holder] = GenerationalCache(_MAX_BYTES)

    def replace(self, block_hashes: list[int], holder: Holder) -> Holder | None:
        """Note a prompt's holder. Return its conversation's last, or else its first block's."""
        keys = (holder.conversation_key, *block_hashes[:1])
        last = next(filter(None, map(self._holders.get, keys)), None)
        self._holders.put(keys, holder, _ENTRY_BYTES)
        return last
