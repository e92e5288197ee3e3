"""Drift is a reply's `usage.prompt_tokens` minus the gateway's count."""

import time

PAUSE_SECONDS = 10
"""Miscounts are investigated this far apart, so that lasting drift costs few calls."""


class Drift:
    def __init__(self) -> None:
        self.latest_tokens = 0
        """Only a request that was counted exactly sets the latest drift."""
        self._media_parts = self._media_tokens = 0
        self._next_miscount_at = 0.0

    @property
    def observed_media_tokens(self) -> int | None:
        """Return the mean tokens of a media part, as the workers count them."""
        return round(self._media_tokens / self._media_parts) if self._media_parts else None

    def observe_media(self, parts: int, tokens: int) -> None:
        self._media_parts += parts
        self._media_tokens += tokens

    def observe(self, drift_tokens: int) -> bool:
        """Record an exact count's drift, and say whether it is a miscount to investigate now."""
        self.latest_tokens = drift_tokens
        if not self.latest_tokens or time.monotonic() < self._next_miscount_at:
            return False
        self._next_miscount_at = time.monotonic() + PAUSE_SECONDS
        return True
