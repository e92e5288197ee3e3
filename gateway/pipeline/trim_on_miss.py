"""`trim_on_miss` cuts a conversation deeper when it has to be computed again anyway."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from gateway.request.deep_cuts import DeepCutPicker, DeepCuts
from gateway.request.prepared import PreparedRequest
from router import NoWorkerError, Router

_HELD_SHARE = 0.5
_LEAST_EVICTION_RISK = 0.5
# A deep cut must spare this share of the prefill, and this many tokens.
_LEAST_SPARED_SHARE, _LEAST_SPARED_TOKENS = 0.25, 1024

Prepare = Callable[[DeepCutPicker | None], Awaitable[PreparedRequest]]


async def choose_cut(
    last: PreparedRequest, prepare_again: Prepare, scope: str, cuts: DeepCuts, router: Router
) -> PreparedRequest:
    """`last` continues the conversation's last cut. Return it, or a better one after a miss."""
    chosen = last
    with suppress(NoWorkerError):  # the schedule phase reports it
        chosen = await _choose(last, prepare_again, scope, router)
    cuts.replace(last.deep_cut, chosen.deep_cut)
    return last if chosen is last else replace(chosen, follows_eviction=True)


async def _choose(
    last: PreparedRequest, prepare_again: Prepare, scope: str, router: Router
) -> PreparedRequest:
    def prefill(request: PreparedRequest) -> int:
        forecast = router.forecast(request.prefix, time.monotonic())
        return request.prefix.tokens - forecast.cached_tokens

    if prefill(last) <= max(_LEAST_SPARED_TOKENS, last.prefix.tokens * (1 - _HELD_SHARE)):
        return last
    standard = await prepare_again(None) if last.deep_cut else last
    if router.forecast(standard.prefix, time.monotonic()).eviction_risk < _LEAST_EVICTION_RISK:
        return standard
    deep = await prepare_again(DeepCutPicker(scope, cuts=None))
    cheaper = min(standard, last, key=prefill)
    spared_tokens = prefill(cheaper) - prefill(deep)
    least_tokens = max(_LEAST_SPARED_TOKENS, prefill(cheaper) * _LEAST_SPARED_SHARE)
    return deep if spared_tokens >= least_tokens else cheaper
