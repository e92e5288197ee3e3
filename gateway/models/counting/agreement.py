"""Repeated parity checks tell whether a model's workers tokenize as the gateway does."""

import time
from dataclasses import dataclass

from budget.serving import ChatRequest, ChatTokenizer
from gateway.models.counting.parity import ZONE_STEP_MINUTES, Parity, check_parity
from gateway.workers.connections import Connections
from gateway.workers.worker import Worker

CLOCK_SKEW_SECONDS = 2


@dataclass(frozen=True, slots=True)
class _RareDifference:
    """A worker tokenized a served request differently. This holds until the worker restarts."""

    worker: Worker
    started_at: float | None
    detail: str


class Agreement:
    def __init__(self, connections: Connections) -> None:
        self.parity = Parity(False, False, "no worker has been asked yet")
        self._connections = connections
        self._reference: Worker | None = None
        self._rare: _RareDifference | None = None
        self._checked_quarter = 0

    @property
    def difference(self) -> str | None:
        if self._rare:
            return self._rare.detail
        return self.parity.detail if self.parity.answered and not self.parity.equal else None

    @property
    def prints_date(self) -> bool:
        tokenizer = self.parity.tokenizer
        return self.parity.equal and tokenizer is not None and tokenizer.prints_date

    @property
    def date_is_stale(self) -> bool:
        """Say whether a quarter hour, and so maybe a worker's midnight, passed since the check."""
        return self.prints_date and _quarter_hour(CLOCK_SKEW_SECONDS) != self._checked_quarter

    async def check(self, tokenizer: ChatTokenizer | None, workers: list[Worker]) -> None:
        """Check parity against one of `workers`: the same one as last time, if possible."""
        if (known := self._rare) and (
            known.worker not in workers or known.worker.scrape.started_at != known.started_at
        ):
            self._rare = None
        worker = self._reference if self._reference in workers else workers[0]
        quarter = _quarter_hour(-CLOCK_SKEW_SECONDS)
        parity = await check_parity(tokenizer, self._connections, worker.url)
        if parity.answered:
            self.parity, self._reference, self._checked_quarter = parity, worker, quarter
            return
        self._reference = workers[(workers.index(worker) + 1) % len(workers)]
        if not self.parity.answered:
            self.parity = parity

    async def investigate(
        self, tokenizer: ChatTokenizer, worker: Worker, request: ChatRequest
    ) -> None:
        """Check parity on the probe requests, and then on a request that was miscounted."""
        await self.check(tokenizer, [worker])
        if self.parity.equal:
            served = {"a request that was served": request}
            rare = await check_parity(self.parity.tokenizer, self._connections, worker.url, served)
            if rare.answered and not rare.equal:
                self._rare = _RareDifference(worker, worker.scrape.started_at, rare.detail)


def _quarter_hour(ahead_seconds: float) -> int:
    return int(time.time() + ahead_seconds) // (60 * ZONE_STEP_MINUTES)
