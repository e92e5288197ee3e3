"""What the gateway knows about one worker."""

from dataclasses import dataclass, field

from gateway.workers.card import Card
from gateway.workers.scrape import Scrape


@dataclass(eq=False)
class Worker:
    url: str
    problem: str | None = "not checked yet"
    card: Card | None = None
    scrape: Scrape = field(default_factory=Scrape)

    @property
    def healthy(self) -> bool:
        return self.problem is None

    def serves(self, name: str) -> bool:
        return self.card is not None and name in self.card.names
