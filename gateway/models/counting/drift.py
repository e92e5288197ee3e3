"""Drift is a reply's `usage.prompt_tokens` minus the gateway's count."""

import time

from budget import Fitted

PAUSE_SECONDS = 10
"""Miscounts are investigated this far apart, so that lasting drift costs few calls."""


class Drift:
    def __init__(self, media_tokens: int) -> None:
        self.latest_tokens = 0
        """Only a request that was counted exactly sets the latest drift."""
        self._media_tokens = media_tokens
        self._media_parts = self._media_excess_tokens = 0
        self._next_miscount_at = 0.0

    @property
    def observed_media_tokens(self) -> int | None:
        """Return the mean tokens of a media part, as the workers count them."""
        if not self._media_parts:
            return None
        return self._media_tokens + round(self._media_excess_tokens / self._media_parts)

    def observe(self, fitted: Fitted, reported_tokens: int) -> bool:
        """Record a reply's count, and say whether it is a miscount to investigate now."""
        prompt = fitted.prompt
        if fitted.request.get("truncate_prompt_tokens"):
            return False
        if not prompt.exact:
            if prompt.media_parts:
                self._media_parts += prompt.media_parts
                self._media_excess_tokens += reported_tokens - prompt.tokens
            return False
        self.latest_tokens = reported_tokens - prompt.tokens
        if not self.latest_tokens or time.monotonic() < self._next_miscount_at:
            return False
        self._next_miscount_at = time.monotonic() + PAUSE_SECONDS
        return True
