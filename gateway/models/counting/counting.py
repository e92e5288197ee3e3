"""A model is counted by the local tokenizer or by its workers' `/tokenize`."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from budget import TokenizerError
from budget.serving import CALIBRATION_TEXTS, ChatRequest, ChatTokenizer, TokenEstimator
from gateway.base.log import log
from gateway.config import ModelConfig
from gateway.models.counting.agreement import CLOCK_SKEW_SECONDS, Agreement
from gateway.models.counting.conversion import Conversion, probe_conversion
from gateway.models.counting.drift import Drift
from gateway.models.counting.media_sizes import MediaSizes
from gateway.models.counting.tokenize import NoAnswerError, RefusedError, text_body, tokenize
from gateway.models.counting.worker_counter import WorkerCounter
from gateway.models.resources import Resources
from gateway.models.tokenizers import HUB_SECONDS, SLOW_HUB_SECONDS, tokenizer_key
from gateway.request.outcome import RequestOutcome
from gateway.workers.worker import Worker

AnyCounter = ChatTokenizer | WorkerCounter

LOADING = "its tokenizer is still loading"
LOAD_WAIT_SECONDS = 30
"""If a download or a volume hangs, the workers take over the counting after this long."""
RELOAD_SECONDS = 30
RETRY_SECONDS = 1
CHECK_SECONDS = 60


class Counting:
    """Counting loads a model's tokenizer, checks it against the workers, and supplies counters.

    `workers` is the model's own table of workers by URL, and is read afresh on each use.
    """

    def __init__(
        self,
        name: str,
        root: str,
        config: ModelConfig,
        workers: Mapping[str, Worker],
        resources: Resources,
    ) -> None:
        self.problem: str | None = LOADING
        """While there is a problem, the model's tokens cannot be counted at all."""
        self._name, self._source, self._config = name, config.tokenizer or root, config
        self._key = tokenizer_key(self._source, config)
        self._workers = workers
        self._tokenizers, self._connections = resources.tokenizers, resources.connections
        self.tokenizer: ChatTokenizer | None = None
        self._load_problem = LOADING
        self._estimate: TokenEstimator | None = None
        self._agreement = Agreement(self._connections)
        self._conversion = Conversion()
        self._drift = Drift()
        self.media_sizes = MediaSizes(config.media_tokens)
        self._miscount: tuple[str, ChatRequest] | None = None  # with the worker's URL
        self._wake = asyncio.Event()

    def follows(self, root: str, config: ModelConfig) -> bool:
        """Say whether these settings give the same counts as those in use."""
        return tokenizer_key(config.tokenizer or root, config) == self._key

    def counter(self, salt: str, media_tokens: int) -> AnyCounter:
        """Return one request's counter, once `problem` is None. Salts share no cached counts."""
        agreement = self._agreement
        local = None
        if self.tokenizer:
            local = self.tokenizer.scoped(salt).with_media_tokens(media_tokens)
        if local and not agreement.difference and not agreement.date_is_stale:
            return local
        estimator = local or self._estimate
        assert estimator is not None
        scope = (local or hash(salt), hash(agreement.parity.worker_ids), media_tokens)
        conversion = self._conversion
        if local and not agreement.difference:
            conversion = Conversion(local.merges_inline_system, local.uses_harmony)
        return WorkerCounter(
            scope, estimator, conversion, media_tokens, self._healthy(), self._connections
        )

    def observe(self, outcome: RequestOutcome) -> None:
        """Compare the gateway's count with the prompt tokens that a worker reported."""
        prepared, usage = outcome.prepared, outcome.result.usage
        if not (prepared and prepared.chat and usage):
            return
        request, prompt = prepared.chat.fitted.request, prepared.chat.fitted.prompt
        if request.get("truncate_prompt_tokens"):
            return
        drift_tokens = usage.prompt_tokens - prompt.tokens
        if (parts := prompt.media_parts) and (used := prepared.media_estimate):
            if (tokens := parts * used.tokens + drift_tokens) > 0:
                self._drift.observe_media(parts, tokens)
                self.media_sizes.learn(outcome.tenant.name, used, tokens / parts)
        elif prompt.exact and self._drift.observe(drift_tokens) and not self._why_through_workers:
            self._miscount = outcome.result.worker, request
            self._wake.set()

    def status(self) -> dict[str, Any]:
        why, parity = self._why_through_workers, self._agreement.parity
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
        """Run until it is cancelled, and call back after each check."""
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
        return self._agreement.difference if self.tokenizer else self._load_problem

    def _healthy(self) -> list[Worker]:
        return [worker for worker in self._workers.values() if worker.healthy]

    async def _load(self) -> None:
        """Load the tokenizer, and retry until it succeeds: a hub or a volume may come back."""
        hub_seconds = HUB_SECONDS
        while not self.tokenizer:
            try:
                self.tokenizer = await self._tokenizers.load(
                    self._source, self._config, hub_seconds
                )
            except TokenizerError as error:
                self._load_problem = str(error).rstrip(".")
                hub_seconds = SLOW_HUB_SECONDS
            self._wake.set()
            await asyncio.sleep(0 if self.tokenizer else RELOAD_SECONDS)

    async def _check(self) -> None:
        agreement, tokenizer, healthy = self._agreement, self.tokenizer, self._healthy()
        (url, request), self._miscount = self._miscount or ("", {}), None
        if tokenizer and (suspect := self._workers.get(url)):
            await agreement.investigate(tokenizer, suspect, request)
        elif healthy:
            await agreement.check(tokenizer, healthy)
        if agreement.parity.equal:
            self.tokenizer = agreement.parity.tokenizer
        if healthy and agreement.parity.answered and self._why_through_workers:
            self._conversion = await probe_conversion(
                self._conversion, self._connections, healthy[0].url, self._name
            )
        if healthy and not (tokenizer or self._estimate):
            await self._calibrate(healthy[0])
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
        if self.problem or agreement.date_is_stale or not self._healthy():
            return RETRY_SECONDS
        if agreement.parity.equal and not agreement.difference and not agreement.prints_date:
            return None  # every reply checks the count from here on
        return CHECK_SECONDS - (time.time() - CLOCK_SKEW_SECONDS) % CHECK_SECONDS

    async def _pause(self, seconds: float | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wake.wait(), seconds)
        self._wake.clear()
