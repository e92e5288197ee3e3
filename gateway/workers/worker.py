"""A worker is one vLLM server at one URL."""

import asyncio
import time
from dataclasses import dataclass, field
from enum import StrEnum

from gateway.workers.card import ModelCard
from gateway.workers.scrape import Scrape
from gateway.workers.version import Version

BUSY_STATUSES = (429, 503)


class Role(StrEnum):
    DECODE = "decode"
    """The worker answers requests. It also prefills those that are not split."""
    PREFILL = "prefill"


@dataclass(eq=False)
class Worker:
    url: str
    role: Role = Role.DECODE
    fault: str | None = "not checked yet"
    """A fault says why its last health check or connection failed."""
    stalled: bool = False
    cordoned: bool = False
    card: ModelCard | None = None
    version: Version = field(default_factory=Version)
    scrape: Scrape = field(default_factory=Scrape)
    attempts: set[asyncio.Timeout] = field(default_factory=set)
    """Each request that is open on it has its deadline here."""
    unanswered: set[asyncio.Timeout] = field(default_factory=set)
    """These are the attempts whose clients have had nothing yet."""
    token_seconds: float | None = None
    """Its requests' tokens lately came this far apart."""
    chunks: int = 0
    """It has sent this many chunks of successful replies."""
    cannot_pause_until: float = 0
    """It has no route that pauses it, and is not asked again before this time."""
    failing: bool = False
    """It has failed a request, and made no progress since."""
    lost_at: float = field(default_factory=time.monotonic)
    """What it cached before this time may be gone, or was out of reach for a while."""
    has_odd_template: bool = False
    """It renders prompts unlike its model's other workers."""

    @property
    def problem(self) -> str | None:
        return self.fault or ("it makes no progress" if self.stalled else None)

    @property
    def healthy(self) -> bool:
        return self.problem is None

    @property
    def available(self) -> bool:
        return self.healthy and not self.cordoned and not self.scrape.asleep

    def progress(self) -> object:
        """Return a value that changes while it works. A long prefill shows only in KV usage."""
        load = self.scrape.load
        return self.chunks, self.scrape.processed_tokens, load and load.kv_usage

    def serves(self, name: str) -> bool:
        return self.card is not None and name in self.card.names
