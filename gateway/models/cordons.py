"""Cordons are kept by URL, since discovery may drop a sick worker for a moment."""

import time
from heapq import nlargest

_MAX_ENTRIES = 1024
_LATER_SECONDS = 0.001

CordonTable = dict[str, tuple[float, bool]]
"""A URL has the wall-clock time of its last change, and whether that was a cordon."""


class Cordons:
    """The later change wins, so replicas can merge their tables in any order."""

    def __init__(self) -> None:
        self.table: CordonTable = {}

    def __contains__(self, url: str) -> bool:
        return url in self.table and self.table[url][1]

    def change(self, url: str, cordoned: bool) -> CordonTable:
        """Return an entry that wins over the known one, whatever clock wrote that."""
        changed_at, _ = self.table.get(url, (0, False))
        return {url: (max(time.time(), changed_at + _LATER_SECONDS), cordoned)}

    def merge(self, other: CordonTable) -> None:
        table = self.table
        table |= {url: max(entry, table.get(url, entry)) for url, entry in other.items()}
        if len(table) > _MAX_ENTRIES:  # lifted cordons go first
            kept = nlargest(_MAX_ENTRIES, table, key=lambda url: table[url][::-1])
            self.table = {url: table[url] for url in kept}
