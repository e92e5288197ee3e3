"""This module measures drift: a reply's `usage.prompt_tokens` minus the gateway's count."""

import time
from dataclasses import dataclass

from budget import Fitted
from budget.serving import ChatRequest

PAUSE_SECONDS = 10
"""Miscounts are investigated this far apart, so that lasting drift costs few calls."""


@dataclass(frozen=True, slots=True)
class Miscount:
    """This is a request for which a worker reported another count than the gateway's."""

    worker: str
    request: ChatRequest


class Drift:
    """This monitor keeps one model's latest drift, and the real cost of its media parts."""

    def __init__(self, media_tokens: int) -> None:
        self.latest_tokens = 0
        """This is the drift of the latest request that was counted exactly."""
        self._media_tokens = media_tokens
        self._media_parts = self._media_excess_tokens = 0
        self._next_miscount_at = 0.0

    @property
    def observed_media_tokens(self) -> int | None:
        """Returns the mean tokens of a media part, as the workers count them."""
        if not self._media_parts:
            return None
        return self._media_tokens + round(self._media_excess_tokens / self._media_parts)

    def observe(self, worker: str, fitted: Fitted, reported_tokens: int) -> Miscount | None:
        """Records a reply's count. Returns a miscount if one should be investigated now."""
        prompt = fitted.prompt
        if fitted.request.get("truncate_prompt_tokens"):
            return None
        if not prompt.exact:
            if prompt.media_parts:
                self._media_parts += prompt.media_parts
                self._media_excess_tokens += reported_tokens - prompt.tokens
            return None
        self.latest_tokens = reported_tokens - prompt.tokens
        if not self.latest_tokens or time.monotonic() < self._next_miscount_at:
            return None
        self._next_miscount_at = time.monotonic() + PAUSE_SECONDS
        return Miscount(worker, fitted.request)
