"""The series about fallbacks, and those that compare the sides of a weighted alias."""

from gateway.config import Config
from gateway.metrics.series import SECONDS_BUCKETS, Metrics
from gateway.request.charge import charge_of
from gateway.request.outcome import RequestOutcome


class ChoiceMetrics:
    """`model` is here the model that a request was meant for, whichever served it."""

    def __init__(self, metrics: Metrics) -> None:
        counter = metrics.counter
        self._fallbacks = counter(
            "fallback_requests", "Requests that went to a fallback.", "fallback", "reason"
        )
        self._requests = counter("side_requests", "A side's requests.", "alias", "status")
        self._marks = counter(
            "side_marked_requests",
            "Those that were cut, hit their limit or fell back.",
            "alias",
            "mark",
        )
        self._tokens = counter("side_tokens", "A side's prompt tokens.", "alias", "kind")
        self._cost = counter("side_cost", "What a side's own replies cost.", "alias")
        self._first_token = metrics.histogram(
            "side_first_token_seconds", "Until a side's reply began.", SECONDS_BUCKETS, "alias"
        )
        self._weights: dict[str, dict[str, float]] = {}

    def configure(self, config: Config) -> None:
        """Start an alias's series afresh when its weights change, so that they cover one trial."""
        before, self._weights = self._weights, config.weighted_aliases
        for alias in (name for name in before if before[name] != self._weights.get(name)):
            for series in (
                self._requests,
                self._marks,
                self._tokens,
                self._cost,
                self._first_token,
            ):
                series.remove_by_labels({"alias": alias})

    def observe(self, outcome: RequestOutcome) -> None:
        choice, count, result = outcome.choice, outcome.count, outcome.result
        if choice.is_fallback:
            self._fallbacks.labels(choice.intended, choice.name, choice.reason).inc()
        if not choice.weighted_alias:
            return
        side = choice.intended, choice.weighted_alias
        self._requests.labels(*side, outcome.status).inc()
        if choice.is_fallback:  # another model's reply says nothing more about this side
            self._marks.labels(*side, "fell_back").inc()
        elif count and result.first_token_at is not None:
            self._first_token.labels(*side).observe(result.first_token_at - outcome.started_at)
            self._marks.labels(*side, "cut").inc(count.prompt_tokens < count.original_tokens)
            self._marks.labels(*side, "hit_limit").inc(outcome.hit_limit)
            uncached = (
                sum(outcome.miss.tokens_by_cause.values()) if outcome.miss else count.prompt_tokens
            )
            self._tokens.labels(*side, "prompt").inc(count.prompt_tokens)
            self._tokens.labels(*side, "cached").inc(count.prompt_tokens - uncached)
            if charge := charge_of(outcome):
                self._cost.labels(*side).inc(charge.cost)
