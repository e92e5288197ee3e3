"""What the gateway knows about one worker."""

import asyncio
from dataclasses import dataclass, field

from gateway.workers.card import Card
from gateway.workers.scrape import Scrape

BUSY_STATUSES = (429, 503)


@dataclass(eq=False)
class Worker:
    url: str
    fault: str | None = "not checked yet"
    """Why its last health check or connection failed."""
    stalled: bool = False
    cordoned: bool = False
    card: Card | None = None
    scrape: Scrape = field(default_factory=Scrape)
    attempts: set[asyncio.Timeout] = field(default_factory=set)
    """The deadline of each request that is open on it."""
    chunks: int = 0
    """How many pieces of successful replies it has sent."""
    failing: bool = False
    """It has failed a request, and made no progress since."""

    @property
    def problem(self) -> str | None:
        return self.fault or ("it makes no progress" if self.stalled else None)

    @property
    def healthy(self) -> bool:
        return self.problem is None

    @property
    def available(self) -> bool:
        return self.healthy and not self.cordoned

    def progress(self) -> object:
        """Changes while it works, for any gateway. A long prefill shows only in the KV use."""
        load = self.scrape.load
        return self.chunks, self.scrape.processed_tokens, load and load.kv_usage

    def serves(self, name: str) -> bool:
        return self.card is not None and name in self.card.names
