"""Traffic is prepared as the gateway would prepare it, with a count of what a config gives up."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random
from typing import Any

from budget import ContextOverflowError, InvalidRequestError
from budget.serving import TemplateError
from gateway.base.errors import ApiError, UsageError
from gateway.diagnostics.messages import all_text
from gateway.offline.edits import count_seen, edits_made
from gateway.offline.facts import count_kept, names_needed
from gateway.offline.setups import Setup, body_of
from gateway.offline.traffic import TrafficRequest
from gateway.request.prepared import PreparedRequest
from gateway.simulator import Turn

_UNKNOWN_REPLY_TOKENS = 128


def refused(summary: dict[str, Any]) -> int:
    return int(sum(summary["refusals"].values()))


def lost_names(summary: dict[str, Any]) -> int:
    return int(summary["facts"]["used"] - summary["facts"]["kept"])


def unseen_edits(summary: dict[str, Any]) -> int:
    return int(summary["edits"]["made"] - summary["edits"]["seen"])


class Preparation:
    """`advance` is called once a request. `pause_seconds` is the mean where none is recorded."""

    def __init__(self, setup: Setup, pause_seconds: float, advance: Callable[[], None]) -> None:
        self._context, self._pause_seconds, self._advance = setup.context, pause_seconds, advance
        self._window = setup.context.fitter.window
        self._counts: Counter[str] = Counter()
        self._refusals: Counter[str] = Counter()

    def turns(self, number: int, requests: list[TrafficRequest]) -> Iterator[Turn]:
        """Yield one conversation's served requests, each tagged with its `PreparedRequest`."""
        dice = Random(number)  # every config gets the same pauses
        previous_time = requests[0].time
        for request in requests:
            drawn = dice.expovariate(1) * self._pause_seconds
            prepared = self._prepare(request)
            self._count(request, prepared)
            self._advance()
            if prepared is None:
                continue
            if request.time is None or previous_time is None:
                pause, interval = drawn, 0.0
            else:
                pause, interval = 0.0, request.time - previous_time
            previous_time = request.time
            output_tokens = self._reply_tokens(request, prepared)
            yield Turn(prepared.prefix, output_tokens, pause, request.salt, prepared, interval)

    def summary(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "window": self._window,
            "budget": self._context.fitter.budget,
            "requests": counts["requests"],
            "cut_requests": counts["cut"],
            "refusals": dict(self._refusals),
            "facts": {"used": counts["used"], "kept": counts["kept"]},
            "edits": {"made": counts["edits"], "seen": counts["seen"]},
        }

    def _prepare(self, request: TrafficRequest) -> PreparedRequest | None:
        context = replace(self._context, salt=request.salt)
        try:
            prepared = request.saved.protocol.prepare(body_of(request.request), context)
        except ContextOverflowError:
            self._refusals["over_budget"] += 1
            return None
        except TemplateError:
            self._refusals["template"] += 1
            return None
        except (InvalidRequestError, ApiError) as error:
            raise UsageError(f"{request.place}: {error}") from None
        if prepared.prefix.tokens >= self._window:  # a mode that only counts let it through
            self._refusals["over_window"] += 1
            return None
        return prepared

    def _count(self, request: TrafficRequest, prepared: PreparedRequest | None) -> None:
        """Count every request, so all configs answer for the same text. A refusal keeps none."""
        count, chat = (prepared.count, prepared.chat) if prepared else (None, None)
        is_cut = count is not None and count.prompt_tokens < count.original_tokens
        self._counts.update(requests=1, cut=int(is_cut))
        if request.reply:
            names = names_needed(request.messages, request.reply, self._context.counter.count)
            edits = edits_made(request.messages, request.reply)
            forwarded = chat.fitted.request["messages"] if chat else []
            self._counts.update(used=len(names), kept=count_kept(names, forwarded))
            self._counts.update(edits=len(edits), seen=count_seen(edits, forwarded))

    def _reply_tokens(self, request: TrafficRequest, prepared: PreparedRequest) -> int:
        tokens = request.output_tokens or _UNKNOWN_REPLY_TOKENS
        if request.reply and not request.output_tokens:
            tokens = self._context.counter.count(all_text(request.reply))
        return max(1, min(tokens, self._window - prepared.prefix.tokens))
