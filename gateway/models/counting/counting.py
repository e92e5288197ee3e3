"""This module chooses between the local tokenizer and the workers' `/tokenize` for a model."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from budget import Fitted, TokenizerError
from budget.serving import CALIBRATION_TEXTS, ChatTokenizer, TokenEstimator
from gateway.base.log import log
from gateway.config import ModelConfig
from gateway.models.counting.agreement import CLOCK_SKEW_SECONDS, Agreement
from gateway.models.counting.drift import Drift, Miscount
from gateway.models.counting.tokenize import NoAnswerError, RefusedError, text_body, tokenize
from gateway.models.counting.worker_counter import WorkerCounter
from gateway.models.tokenizers import Tokenizers, tokenizer_key
from gateway.workers.connections import Connections
from gateway.workers.worker import Worker

AnyCounter = ChatTokenizer | WorkerCounter

LOADING = "its tokenizer is still loading"
LOAD_WAIT_SECONDS = 120
RELOAD_SECONDS = 30
RETRY_SECONDS = 1
CHECK_SECONDS = 60


class Counting:
    """This class loads a model's tokenizer, checks it against the workers, and supplies counters.

    `workers` is the model's own table of workers by URL, and is read afresh on each use.
    """

    def __init__(
        self,
        name: str,
        root: str,
        config: ModelConfig,
        workers: Mapping[str, Worker],
        tokenizers: Tokenizers,
        connections: Connections,
    ) -> None:
        self.problem: str | None = LOADING
        """This says why the model's tokens cannot be counted at all."""
        self._name, self._source, self._config = name, config.tokenizer or root, config
        self._key = tokenizer_key(self._source, config)
        self._workers, self._tokenizers, self._connections = workers, tokenizers, connections
        self._tokenizer: ChatTokenizer | None = None
        self._load_problem = LOADING
        self._estimate: TokenEstimator | None = None
        self._monitor = Agreement(connections)
        self._drift = Drift(config.media_tokens)
        self._miscount: Miscount | None = None
        self._wake = asyncio.Event()

    @property
    def window(self) -> int | None:
        """Returns the context length that the model's own files state."""
        return self._tokenizer.window if self._tokenizer else None

    @property
    def has_tokenizer(self) -> bool:
        return self._tokenizer is not None

    def follows(self, root: str, config: ModelConfig) -> bool:
        """Says whether these settings give the same counts as those in use."""
        return tokenizer_key(config.tokenizer or root, config) == self._key

    def counter(self, salt: str) -> AnyCounter:
        """Returns one request's counter, once `problem` is None. Salts share no cached counts."""
        monitor = self._monitor
        local = self._tokenizer.scoped(salt) if self._tokenizer else None
        if local and not monitor.difference and not monitor.date_is_stale:
            return local
        estimator = local or self._estimate
        assert estimator is not None
        scope = (local or hash(salt), hash(monitor.parity.worker_ids))
        media_tokens = self._config.media_tokens
        return WorkerCounter(scope, estimator, media_tokens, self._healthy(), self._connections)

    def observe(self, worker: str, fitted: Fitted, reported_tokens: int) -> None:
        """Compares the gateway's count with the prompt tokens that a worker reported."""
        miscount = self._drift.observe(worker, fitted, reported_tokens)
        if miscount and not self._why_through_workers:
            self._miscount = miscount
            self._wake.set()

    def status(self) -> dict[str, Any]:
        why, parity = self._why_through_workers, self._monitor.parity
        unverified = None if parity.answered else parity.detail
        if drift := self._drift.latest_tokens:
            unverified = f"the latest reply's usage was {drift:+} tokens from the count"
        return {
            "method": None if self.problem else "worker" if why else "local",
            "verified": not (self.problem or unverified),
            "reason": self.problem or "; ".join(filter(None, (why, unverified))) or None,
            "media_tokens": self._config.media_tokens,
            "observed_media_tokens": self._drift.observed_media_tokens,
        }

    async def run(self, checked: Callable[[Self], None]) -> None:
        """Runs until it is cancelled, and calls back after each check."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._load())
            await self._pause(LOAD_WAIT_SECONDS)
            method = None
            while True:
                await self._check()
                if (status := self.status())["method"] != method:
                    method, reason = status["method"], status["reason"]
                    log("counting", model=self._name, method=method, reason=reason)
                checked(self)
                await self._pause(self._seconds_to_next_check())

    @property
    def _why_through_workers(self) -> str | None:
        return self._monitor.difference if self._tokenizer else self._load_problem

    def _healthy(self) -> list[Worker]:
        return [worker for worker in self._workers.values() if worker.healthy]

    async def _load(self) -> None:
        """Loads the tokenizer, and retries until it succeeds: a hub or a volume may come back."""
        while not self._tokenizer:
            try:
                self._tokenizer = await self._tokenizers.load(self._source, self._config)
            except TokenizerError as error:
                self._load_problem = str(error).rstrip(".")
            self._wake.set()
            await asyncio.sleep(0 if self._tokenizer else RELOAD_SECONDS)

    async def _check(self) -> None:
        monitor, tokenizer, healthy = self._monitor, self._tokenizer, self._healthy()
        miscount, self._miscount = self._miscount, None
        if tokenizer and miscount and (suspect := self._workers.get(miscount.worker)):
            await monitor.investigate(tokenizer, suspect, miscount.request)
        elif healthy:
            await monitor.check(tokenizer, healthy)
        if monitor.parity.equal:
            self._tokenizer = monitor.parity.tokenizer
        if healthy and not (tokenizer or self._estimate):
            await self._calibrate(healthy[0])
        self.problem = None
        if not (tokenizer or self._estimate):
            advice = "name a hub model or a folder with --tokenizer"
            self.problem = f"{self._load_problem}; {monitor.parity.detail}; {advice}"

    async def _calibrate(self, worker: Worker) -> None:
        with suppress(NoAnswerError, RefusedError):
            bodies = [text_body(sample, add_special_tokens=False) for sample in CALIBRATION_TEXTS]
            counts = [len(await tokenize(self._connections, worker.url, body)) for body in bodies]
            self._estimate = TokenEstimator(counts)

    def _seconds_to_next_check(self) -> float | None:
        monitor = self._monitor
        if self.problem or monitor.date_is_stale or not self._healthy():
            return RETRY_SECONDS
        if monitor.parity.equal and not monitor.difference and not monitor.prints_date:
            return None  # every reply checks the count from here on
        return CHECK_SECONDS - (time.time() - CLOCK_SKEW_SECONDS) % CHECK_SECONDS

    async def _pause(self, seconds: float | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wake.wait(), seconds)
        self._wake.clear()
