"""This module holds the state that the gateway keeps for each worker."""

import asyncio
from dataclasses import dataclass, field

from gateway.workers.card import Card
from gateway.workers.scrape import Scrape

BUSY_STATUSES = (429, 503)


@dataclass(eq=False)
class Worker:
    """A worker is one vLLM server at one URL."""

    url: str
    fault: str | None = "not checked yet"
    """This says why its last health check or connection failed."""
    stalled: bool = False
    cordoned: bool = False
    card: Card | None = None
    scrape: Scrape = field(default_factory=Scrape)
    attempts: set[asyncio.Timeout] = field(default_factory=set)
    """This holds the deadline of each request that is open on it."""
    chunks: int = 0
    """This counts the chunks of successful replies that it has sent."""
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
        """Returns a value that changes while it works. A long prefill shows only in KV usage."""
        load = self.scrape.load
        return self.chunks, self.scrape.processed_tokens, load and load.kv_usage

    def serves(self, name: str) -> bool:
        return self.card is not None and name in self.card.names
