"""What workers' replies say about the counts."""

import time
from dataclasses import dataclass

from budget import Fitted
from budget.serving import ChatRequest

PAUSE_SECONDS = 10
"""Between two enquiries, so that a drift with no cure does not cost calls on every request."""


@dataclass(frozen=True, slots=True)
class Miscount:
    worker: str
    request: ChatRequest


class Drift:
    def __init__(self, media_tokens: int) -> None:
        self.latest_tokens = 0
        """The worker's count less the gateway's, in the latest reply to an exact count."""
        self._allowance_tokens = media_tokens
        self._media_parts = self._media_excess_tokens = 0
        self._next_enquiry_at = 0.0

    @property
    def observed_media_tokens(self) -> int | None:
        """What a media part has cost on average."""
        if not self._media_parts:
            return None
        return self._allowance_tokens + round(self._media_excess_tokens / self._media_parts)

    def note(self, worker: str, fitted: Fitted, reported_tokens: int) -> Miscount | None:
        """Returns a miscount if it is time to look into one."""
        prompt = fitted.prompt
        if fitted.request.get("truncate_prompt_tokens"):
            return None
        if not prompt.exact:
            if prompt.media_parts:
                self._media_parts += prompt.media_parts
                self._media_excess_tokens += reported_tokens - prompt.tokens
            return None
        self.latest_tokens = reported_tokens - prompt.tokens
        if not self.latest_tokens or time.monotonic() < self._next_enquiry_at:
            return None
        self._next_enquiry_at = time.monotonic() + PAUSE_SECONDS
        return Miscount(worker, fitted.request)
