"""What is known about whether a model's workers render prompts as the gateway does."""

import time
from dataclasses import dataclass

from budget.serving import ChatRequest, ChatTokenizer
from gateway.models.counting.parity import ZONE_STEP_MINUTES, Parity, check_parity
from gateway.workers.connections import Connections
from gateway.workers.worker import Worker

CLOCK_SKEW_SECONDS = 2


@dataclass(frozen=True, slots=True)
class _RareDifference:
    """A rare kind of request that a worker renders otherwise, for as long as its process runs."""

    worker: Worker
    started_at: float | None
    detail: str


class Agreement:
    def __init__(self, connections: Connections) -> None:
        self.parity = Parity(False, False, "no worker has been asked yet")
        self._connections = connections
        self._witness: Worker | None = None
        self._rare: _RareDifference | None = None
        self._checked_step = 0

    @property
    def difference(self) -> str | None:
        if self._rare:
            return self._rare.detail
        return self.parity.detail if self.parity.answered and not self.parity.equal else None

    @property
    def dated(self) -> bool:
        tokenizer = self.parity.tokenizer
        return self.parity.equal and tokenizer is not None and tokenizer.prints_date

    @property
    def date_in_doubt(self) -> bool:
        """A worker shows its date, not its time, so any quarter hour could be its midnight."""
        return self.dated and _step(CLOCK_SKEW_SECONDS) != self._checked_step

    async def check(self, tokenizer: ChatTokenizer | None, workers: list[Worker]) -> None:
        """Asks the worker that was asked before, while it is among `workers`."""
        if (known := self._rare) and (
            known.worker not in workers or known.worker.scrape.started_at != known.started_at
        ):
            self._rare = None
        worker = self._witness if self._witness in workers else workers[0]
        step = _step(-CLOCK_SKEW_SECONDS)
        parity = await check_parity(tokenizer, self._connections, worker.url)
        if parity.answered:
            self.parity, self._witness, self._checked_step = parity, worker, step
            return
        self._witness = workers[(workers.index(worker) + 1) % len(workers)]
        if not self.parity.answered:
            self.parity = parity

    async def look_into(
        self, tokenizer: ChatTokenizer, worker: Worker, request: ChatRequest
    ) -> None:
        """The common requests may agree where a rarer one does not, so try that one too."""
        await self.check(tokenizer, [worker])
        if self.parity.equal:
            served = {"a request that was served": request}
            rare = await check_parity(self.parity.tokenizer, self._connections, worker.url, served)
            if rare.answered and not rare.equal:
                self._rare = _RareDifference(worker, worker.scrape.started_at, rare.detail)


def _step(ahead_seconds: float) -> int:
    return int(time.time() + ahead_seconds) // (60 * ZONE_STEP_MINUTES)
