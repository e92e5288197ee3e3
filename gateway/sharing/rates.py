"""Every replica keeps each tenant's whole bucket, and takes from it what any of them spends."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from gateway.tenants.auth import Authenticator


class SharedRates:
    """Replicas that cannot be heard are taken to spend as much as those that can."""

    def __init__(self, tenants: Authenticator, wake: Callable[[], None]) -> None:
        self.unseen_factor = 1.0
        self._tenants, self._wake = tenants, wake
        self._unsent: dict[str, float] = defaultdict(float)
        self._unconfirmed: dict[str, float] = {}
        self._late_factor = 1.0
        self._surcharges: dict[str, float] = defaultdict(float)
        """These were taken because the store was late, and go back if it answers after all."""
        tenants.on_spend = self._spent

    def collect(self) -> dict[str, float]:
        """Return what this replica has spent since the last call."""
        self._unconfirmed, self._unsent = self._unsent, defaultdict(float)
        return self._unconfirmed

    def apply(self, spent: Mapping[str, float]) -> None:
        for name, tokens in spent.items():
            self._take(name, tokens * self.unseen_factor)

    def doubt(self, replicas: int) -> None:
        """Assume that the store has stopped, before each replica can spend a whole bucket."""
        if self._late_factor == 1:
            self._late_factor = replicas / self.unseen_factor
            for name, tokens in (*self._unconfirmed.items(), *self._unsent.items()):
                self._surcharge(name, tokens)

    def confirm(self) -> None:
        for name, tokens in self._surcharges.items():
            self._take(name, -tokens)
        self._settle()

    def interrupt(self, replicas: int) -> None:
        """Keep the surcharges, since what the others spent meanwhile will never be known."""
        self.doubt(replicas)
        self._unsent.clear()
        self._settle()
        self.unseen_factor = replicas

    def levels(self) -> dict[str, float]:
        now = time.monotonic()
        used = {name: bucket.used_tokens(now) for name, bucket in self._tenants.buckets.items()}
        return {name: tokens for name, tokens in used.items() if tokens}

    def merge_levels(self, used: Mapping[str, float]) -> None:
        """Take a peer's level where its bucket is emptier, as after a start or an outage."""
        own = self.levels()
        for name, tokens in used.items():
            self._take(name, max(0, tokens - own.get(name, 0)))

    def _spent(self, name: str, tokens: float) -> None:
        self._unsent[name] += tokens
        if self.unseen_factor > 1:
            self._take(name, tokens * (self.unseen_factor - 1))
        if self._late_factor > 1:
            self._surcharge(name, tokens)
        self._wake()

    def _surcharge(self, name: str, tokens: float) -> None:
        tokens *= self.unseen_factor * (self._late_factor - 1)
        self._surcharges[name] += tokens
        self._take(name, tokens)

    def _settle(self) -> None:
        self._unconfirmed, self._late_factor = {}, 1.0
        self._surcharges.clear()

    def _take(self, name: str, tokens: float) -> None:
        if bucket := self._tenants.buckets.get(name):
            bucket.take(tokens, time.monotonic())
