"""How one model is counted, kept in step with what its workers do."""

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
LOAD_PATIENCE_SECONDS = 120
RELOAD_SECONDS = 30
RETRY_SECONDS = 1
CHECK_SECONDS = 60


class Counting:
    """`workers` is the model's own table, by URL, and is read afresh each time."""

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
        """Why the model cannot be counted at all."""
        self._name, self._source, self._config = name, config.tokenizer or root, config
        self._key = tokenizer_key(self._source, config)
        self._workers, self._tokenizers, self._connections = workers, tokenizers, connections
        self._tokenizer: ChatTokenizer | None = None
        self._load_problem = LOADING
        self._estimate: TokenEstimator | None = None
        self._agreement = Agreement(connections)
        self._drift = Drift(config.media_tokens)
        self._miscount: Miscount | None = None
        self._wake = asyncio.Event()

    @property
    def window(self) -> int | None:
        """The context length that the model's own files state."""
        return self._tokenizer.window if self._tokenizer else None

    @property
    def has_tokenizer(self) -> bool:
        return self._tokenizer is not None

    def follows(self, root: str, config: ModelConfig) -> bool:
        """Whether these settings count as the ones in use do."""
        return tokenizer_key(config.tokenizer or root, config) == self._key

    def counter(self, salt: str) -> AnyCounter:
        """For one request, once `problem` is None. Salts share nothing that is remembered."""
        agreement = self._agreement
        local = self._tokenizer.scoped(salt) if self._tokenizer else None
        if local and not agreement.difference and not agreement.date_in_doubt:
            return local
        sizer = local or self._estimate
        assert sizer is not None
        scope = (local or hash(salt), hash(agreement.parity.theirs))
        media_tokens = self._config.media_tokens
        return WorkerCounter(scope, sizer, media_tokens, self._live(), self._connections)

    def observe(self, worker: str, fitted: Fitted, reported_tokens: int) -> None:
        """Takes the prompt tokens that a worker reported for a request which it served."""
        miscount = self._drift.note(worker, fitted, reported_tokens)
        if miscount and not self._why_through_workers:
            self._miscount = miscount
            self._wake.set()

    def status(self) -> dict[str, Any]:
        why, parity = self._why_through_workers, self._agreement.parity
        doubt = None if parity.answered else parity.detail
        if drift := self._drift.latest_tokens:
            doubt = f"the latest reply's usage was {drift:+} tokens from the count"
        return {
            "method": None if self.problem else "worker" if why else "local",
            "verified": not (self.problem or doubt),
            "reason": self.problem or "; ".join(filter(None, (why, doubt))) or None,
            "media_tokens": self._config.media_tokens,
            "observed_media_tokens": self._drift.observed_media_tokens,
        }

    async def run(self, checked: Callable[[Self], None]) -> None:
        """Runs until it is cancelled, and calls back after each check."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._load())
            await self._pause(LOAD_PATIENCE_SECONDS)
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
        return self._agreement.difference if self._tokenizer else self._load_problem

    def _live(self) -> list[Worker]:
        return [worker for worker in self._workers.values() if worker.healthy]

    async def _load(self) -> None:
        """Tries until it succeeds: a hub or a volume may come back."""
        while not self._tokenizer:
            try:
                self._tokenizer = await self._tokenizers.load(self._source, self._config)
            except TokenizerError as error:
                self._load_problem = str(error).rstrip(".")
            self._wake.set()
            await asyncio.sleep(0 if self._tokenizer else RELOAD_SECONDS)

    async def _check(self) -> None:
        agreement, tokenizer, live = self._agreement, self._tokenizer, self._live()
        miscount, self._miscount = self._miscount, None
        if tokenizer and miscount and (suspect := self._workers.get(miscount.worker)):
            await agreement.look_into(tokenizer, suspect, miscount.request)
        elif live:
            await agreement.check(tokenizer, live)
        if agreement.parity.equal:
            self._tokenizer = agreement.parity.tokenizer
        if live and not (tokenizer or self._estimate):
            await self._calibrate(live[0])
        self.problem = None
        if not (tokenizer or self._estimate):
            advice = "name a hub model or a folder with --tokenizer"
            self.problem = f"{self._load_problem}; {agreement.parity.detail}; {advice}"

    async def _calibrate(self, worker: Worker) -> None:
        with suppress(NoAnswerError, RefusedError):
            bodies = [text_body(sample, add_special_tokens=False) for sample in CALIBRATION_TEXTS]
            counts = [len(await tokenize(self._connections, worker.url, body)) for body in bodies]
            self._estimate = TokenEstimator(counts)

    def _seconds_to_next_check(self) -> float | None:
        agreement = self._agreement
        if self.problem or agreement.date_in_doubt or not self._live():
            return RETRY_SECONDS
        if agreement.parity.equal and not agreement.difference and not agreement.dated:
            return None  # every reply checks the count from here on
        return CHECK_SECONDS - (time.time() - CLOCK_SKEW_SECONDS) % CHECK_SECONDS

    async def _pause(self, seconds: float | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wake.wait(), seconds)
        self._wake.clear()
