"""A replay runs traffic through the real fitter, router and metrics, in simulated time."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, starmap
from random import Random
from typing import Any

from budget import ContextOverflowError, InvalidRequestError
from budget.serving import TemplateError
from gateway import simulator
from gateway.base.errors import ApiError, UsageError
from gateway.dashboard.totals import Totals, ratio
from gateway.diagnostics.findings import Findings
from gateway.diagnostics.messages import all_text
from gateway.diagnostics.observer import Observer, uncached_counter
from gateway.diagnostics.timeline import Plot, Timeline
from gateway.metrics.series import Metrics
from gateway.offline.facts import count_kept, names_needed
from gateway.offline.setups import Setup, body_of
from gateway.offline.traffic import Traffic, TrafficRequest
from gateway.protocols.chat import CHAT
from gateway.request.prepared import PreparedRequest
from gateway.request.record import RelayResult, RequestRecord
from router import Usage

_PAUSE_SECONDS = 1.0
_UNKNOWN_REPLY_TOKENS = 128
_BUCKET_SECONDS, _POINTS = 1, 60
_MODEL = "replay"


@dataclass(frozen=True)
class Run:
    name: str
    summary: dict[str, Any]
    plot: Plot


@dataclass(slots=True)
class _Sent:
    prepared: PreparedRequest
    done_at: float = 0


class Replay:
    def __init__(
        self,
        setup: Setup,
        workers: int,
        cache_tokens: int,
        concurrency: int,
        advance: Callable[[], None],
    ) -> None:
        self._setup, self._concurrency, self._advance = setup, concurrency, advance
        self._window = window = setup.context.fitter.window
        spec = simulator.EngineSpec(window=window, cache_tokens=cache_tokens)
        self._engines = [simulator.SimulatedEngine(spec) for _ in range(workers)]
        self._block_tokens = spec.block_tokens
        self._metrics = Metrics()
        timeline = Timeline(_BUCKET_SECONDS)
        self._observer = Observer(uncached_counter(self._metrics), Findings(), timeline)
        self._counts: Counter[str] = Counter()
        self._refusals: Counter[str] = Counter()

    def run(self, traffic: Traffic) -> Run:
        routing = self._setup.config.routing
        for served in simulator.play(self._clients(traffic), self._engines, routing):
            self._account(served)
        return Run(self._setup.name, self._summary(), self._observer.timeline.plot(_POINTS))

    def _clients(self, traffic: Traffic) -> Iterator[simulator.Client]:
        """Recorded conversations keep their times. The others are shared among a few clients."""
        untimed = enumerate(turns for turns in traffic.conversations if turns[0].time is None)
        for _ in range(self._concurrency):
            yield simulator.Client(chain.from_iterable(starmap(self._turns, untimed)))
        timed = [(t[0].time, t) for t in traffic.conversations if t[0].time is not None]
        timed.sort(key=lambda pair: pair[0])
        for time, turns in timed:
            yield simulator.Client(self._turns(0, turns, timed[0][0]), start_at=time - timed[0][0])

    def _turns(
        self, number: int, turns: list[TrafficRequest], origin: float | None = None
    ) -> Iterator[simulator.Turn]:
        """A recorded request goes at its time since `origin`, but never before the last reply."""
        free_at = (turns[0].time or 0) - (origin or 0)
        dice = Random(number)
        for turn in turns:
            drawn = dice.expovariate(1 / _PAUSE_SECONDS)
            prepared = self._prepare(turn)
            self._count_facts(turn, prepared)
            self._advance()
            if prepared is None:
                continue
            if origin is None or turn.time is None:  # seeded, so every config gets the same
                pause = drawn
            else:
                pause = max(0, turn.time - origin - free_at)
            sent = _Sent(prepared)
            yield simulator.Turn(
                prepared.prefix, self._reply_tokens(turn, prepared), pause, turn.salt, sent
            )
            free_at = sent.done_at

    def _prepare(self, turn: TrafficRequest) -> PreparedRequest | None:
        context = replace(self._setup.context, salt=turn.salt)
        try:
            prepared = turn.saved.protocol.prepare(body_of(turn.request), context)
        except ContextOverflowError:
            self._refusals["over_budget"] += 1
            return None
        except TemplateError:
            self._refusals["template"] += 1
            return None
        except (InvalidRequestError, ApiError) as error:
            raise UsageError(f"{turn.place}: {error}") from None
        if prepared.prefix.tokens >= self._window:  # a mode that only counts let it through
            self._refusals["over_window"] += 1
            return None
        if prepared.count and prepared.count.prompt_tokens < prepared.count.original_tokens:
            self._counts["cut"] += 1
        return prepared

    def _count_facts(self, turn: TrafficRequest, prepared: PreparedRequest | None) -> None:
        """Of every request, so that all configs answer for the same names. A refusal keeps none."""
        if turn.reply:
            chat = prepared.chat if prepared else None
            count = self._setup.context.counter.count
            names = names_needed(turn.messages, turn.reply, count)
            kept = count_kept(names, chat.fitted.request["messages"]) if chat else 0
            self._counts.update(kept=kept, used=len(names))

    def _reply_tokens(self, turn: TrafficRequest, prepared: PreparedRequest) -> int:
        tokens = turn.output_tokens or _UNKNOWN_REPLY_TOKENS
        if turn.reply and not turn.output_tokens:
            tokens = self._setup.context.counter.count(all_text(turn.reply))
        return max(1, min(tokens, self._window - prepared.prefix.tokens))

    def _account(self, served: simulator.Served) -> None:
        sent: _Sent = served.turn.tag
        prepared, sent.done_at = sent.prepared, served.done_at
        result = RelayResult(
            predicted_cached_tokens=served.lease.predicted_cached_tokens,
            best_cached_tokens=served.lease.best_cached_tokens,
            first_token_at=served.first_token_at,
            usage=Usage(prepared.prefix.tokens, served.cached_tokens, served.turn.output_tokens),
        )
        record = RequestRecord(
            route=CHAT.path,
            started_at=served.arrived_at,
            ended_at=served.done_at,
            status=200,
            model=_MODEL,
            prepared=prepared,
            attempts=(result,),
        )
        self._metrics.observe(record)
        self._observer.observe(record, served.sent_at, self._block_tokens)
        usages = [engine.load(served.sent_at).kv_usage or 0 for engine in self._engines]
        self._observer.observe_workers(served.sent_at, usages)

    def _summary(self) -> dict[str, Any]:
        fitter, counts = self._setup.context.fitter, self._counts
        totals = Totals(self._metrics).summary(_MODEL)
        served, refused = sum(totals["requests"].values()), self._refusals.total()
        shared = ("original_tokens", "prompt_tokens", "cached_tokens", "miss_causes", "cuts")
        means = ("budget_utilization", "pool_utilization", "mean_first_token_seconds")
        return {
            "window": fitter.window,
            "budget": fitter.budget,
            "policy": self._setup.config.routing.policy,
            "requests": served + refused,
            "cut_requests": counts["cut"],
            "refusals": dict(self._refusals),
            "hit_rate": totals["hit_rate"]["tokens"]["confirmed"],
            "mean_prefill_tokens": ratio(totals["prompt_tokens"] - totals["cached_tokens"], served),
            **{key: totals[key] for key in (*shared, *means)},
            "facts": {"used": counts["used"], "kept": counts["kept"]},
            **self._observer.summary(self._setup.config),
        }
