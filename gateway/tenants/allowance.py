"""A tenant's token rate limit."""

import math


class Allowance:
    """A bucket that holds one minute's tokens.

    It can go into debt, because a reply's length is known only afterwards, and because a prompt
    that is larger than the bucket must get through some time.
    """

    def __init__(self, tokens_per_minute: int) -> None:
        self.tokens_per_minute = tokens_per_minute
        self._full_at = -math.inf

    def wait_seconds(self, now: float) -> int:
        """Until the debt is paid, or 0."""
        return math.ceil(max(0, self._full_at - now - 60))

    def spend(self, tokens: int, now: float) -> None:
        """A negative amount gives tokens back."""
        self._full_at = max(self._full_at, now) + 60 * tokens / self.tokens_per_minute
