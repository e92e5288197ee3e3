"""A tenant's token rate limit."""

import math


class Allowance:
    """This token bucket holds one minute of a tenant's rate limit.

    It can go into debt, because a reply's length is known only afterwards, and because a prompt
    that is larger than the bucket must get through eventually.
    """

    def __init__(self, tokens_per_minute: int) -> None:
        self.tokens_per_minute = tokens_per_minute
        self._full_at = -math.inf

    def wait_seconds(self, now: float) -> int:
        """Returns the time until the bucket is out of debt, or 0."""
        return math.ceil(max(0, self._full_at - now - 60))

    def spend(self, tokens: int, now: float) -> None:
        """Takes tokens from the bucket. A negative amount gives them back."""
        self._full_at = max(self._full_at, now) + 60 * tokens / self.tokens_per_minute
