"""`/status` and the page show the whole service: this replica's figures and its peers'.

Peers are asked when somebody looks. A lone gateway takes the same path, and has none to ask.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from gateway.base.version import VERSION
from gateway.dashboard.health import health, own_problems
from gateway.dashboard.live import Dashboard
from gateway.dashboard.pages.render import charts, render
from gateway.dashboard.status import status
from gateway.dashboard.totals import Sample, Totals, ratio, samples
from gateway.dashboard.usage import UsageView
from gateway.dashboard.window import HEADLINE_SECONDS, WINDOW_SECONDS, WindowExport
from gateway.diagnostics.recent_requests import Entry, RecentRequests, Report
from gateway.diagnostics.timeline import Buckets
from gateway.metrics.series import Metrics
from gateway.models.registry import Registry
from gateway.summaries.breaker import CircuitBreaker

T = TypeVar("T")

_LISTED_ROWS = 8
_CANDIDATES = 64
"""The service's costliest conversations are chosen from this many of each replica's."""
_POINTS = 150


class Peers(Protocol):
    problem: str | None
    """The problem says why the store cannot be reached."""

    @property
    def peer_names(self) -> dict[str, str]: ...

    async def ask(self, topic: str, arguments: list[str]) -> dict[str, bytes]:
        """Return each peer's encoded result of `ServiceView.answer`, by the peer's id."""


class Row(msgspec.Struct):
    """A replica's row in `/status`. That of a peer that did not answer has only its name."""

    name: str
    state: str = "unknown"
    is_self: bool = False
    problems: list[str] = []
    version: str | None = None
    config_hash: str | None = None
    in_flight: int | None = None
    queued_requests: int | None = None
    requests: int | None = None
    hit_rate: float | None = None
    remembered_requests: int | None = None


class _Figures(NamedTuple):
    row: Row
    samples: list[Sample]
    window: WindowExport
    advice: dict[str, dict[str, Any]]


class _Overview(NamedTuple):
    latest: list[Entry]
    costs: dict[str, int]
    timelines: dict[str, Buckets]


@dataclass(frozen=True)
class ServiceView:
    registry: Registry
    metrics: Metrics
    dashboard: Dashboard
    usage: UsageView
    store: CircuitBreaker
    is_draining: Callable[[], bool]
    name: Callable[[], str]
    peers: Peers | None

    def answer(self, topic: str, arguments: list[str]) -> object:
        """A topic that only a later release knows has the answer None."""
        recent = self.dashboard.requests
        answers: dict[str, Callable[..., object]] = {
            "figures": self._figures,
            "overview": self._overview,
            "related": recent.related,
            "turns": recent.turns_of,
        }
        return answers[topic](*arguments) if topic in answers else None

    async def status(self) -> dict[str, Any]:
        others = await self._ask(_Figures, "figures")
        names = self.peers.peer_names if self.peers else {}
        now, own = time.monotonic(), self._row(is_self=True)
        silent = (Row(name) for peer, name in names.items() if peer not in others)
        rows = sorted((own, *(o.row for o in others.values()), *silent), key=lambda row: row.name)
        totals = Totals(self.metrics, chain.from_iterable(o.samples for o in others.values()))
        window = self.dashboard.window.joined([o.window for o in others.values()], now)
        # Advice rests on samples, so the busiest replica's stands for all.
        busiest = max(rows, key=lambda row: row.requests or 0)
        advice = next((o.advice for o in others.values() if o.row is busiest), {})
        minute = window.summary(now, HEADLINE_SECONDS)
        problems = [*own.problems, *self._sharing_problems(rows)]
        return {
            "health": health(self.registry, totals, minute, problems, draining=self.is_draining()),
            "version": VERSION,
            "config": {"hash": own.config_hash, "problem": self.dashboard.config_problem},
            "shared_state": self.peers and {"problem": self.peers.problem},
            "replicas": list(map(msgspec.structs.asdict, rows)),
            "recent": window.summary(now),
            **status(self.registry, totals, lambda m: self.dashboard.status(m, window, advice)),
            "usage": self.usage.status(),
        }

    async def request(self, wanted: str) -> Report | None:
        return (await self._gather("related", wanted)).request(wanted)

    async def conversation(self, wanted: str) -> Report | None:
        return (await self._gather("related", wanted)).conversation(wanted)

    async def html(self, find: str, client_url: str) -> str:
        """Render the overview, or else the request or conversation that has the id `find`."""
        report = await self.status()
        shown = await (self._found(find) if find else self._traffic(report))
        remembered = sum(row["remembered_requests"] or 0 for row in report["replicas"])
        shown |= {"remembered": remembered, "client_url": client_url}
        return render("view.html", status=report, find=find, **shown)

    async def _found(self, find: str) -> dict[str, Any]:
        related = await self._gather("related", find)
        if not (request := related.request(find)):
            return {"request": None, "conversation": related.conversation(find)}
        path = request["conversation_path"]
        return {"request": request, "conversation": path and await self.conversation(path)}

    async def _traffic(self, report: dict[str, Any]) -> dict[str, Any]:
        others = (await self._ask(_Overview, "overview")).values()
        recent, now, plots = self.dashboard.requests, time.monotonic(), {}
        for model in report["models"]:
            exports = [other.timelines.get(model, {}) for other in others]
            plots[model] = charts(self.dashboard.timeline(model).joined(exports, now).plot(_POINTS))
        costs = Counter(recent.costs(_CANDIDATES))
        for other in others:
            costs.update(other.costs)
        turns = await self._gather("turns", *dict(costs.most_common(2 * _LISTED_ROWS)))
        latest = RecentRequests(chain(recent.newest(_LISTED_ROWS), *(o.latest for o in others)))
        return {
            "plots": plots,
            "costliest": turns.costliest_conversations(_LISTED_ROWS),
            "latest": list(latest.latest(_LISTED_ROWS)),
        }

    async def _gather(self, topic: str, *arguments: str) -> RecentRequests:
        others = await self._ask(list[Entry], topic, *arguments)
        own: Any = self.answer(topic, list(arguments))
        return RecentRequests(chain(own, *others.values()))

    async def _ask(self, kind: type[T], topic: str, *arguments: str) -> dict[str, T]:
        # A URL can hold half a surrogate pair, which no id does and no message can.
        texts = [text.encode(errors="replace").decode() for text in arguments]
        answers = await self.peers.ask(topic, texts) if self.peers else {}
        readable = {}
        for peer, data in answers.items():
            with suppress(msgspec.DecodeError):  # another release's answer may have another form
                readable[peer] = msgspec.msgpack.decode(data, type=kind)
        return readable

    def _sharing_problems(self, rows: list[Row]) -> list[str]:
        if self.peers and self.peers.problem:
            return [
                f"The store of shared state cannot be reached: {self.peers.problem}. This replica "
                f"keeps to 1/{len(rows)} of each limit, and these figures are its own."
            ]
        others = [row for row in rows if not row.is_self]
        silent = "It did not answer, or runs another release, so these figures leave it out."
        return [
            f"Replica {row.name}: {problem}"
            for row in others
            for problem in (row.problems if row.version else [silent])
        ]

    def _row(self, *, is_self: bool) -> Row:
        dashboard, models, now = self.dashboard, self.registry.models, time.monotonic()
        problems = own_problems(dashboard, self.usage, self.store)
        served = [dashboard.window.model_summary(name, now, WINDOW_SECONDS) for name in models]
        prompt_tokens = sum(summary["prompt_tokens"] for summary in served)
        uncached_tokens = sum(sum(summary["miss_causes"].values()) for summary in served)
        return Row(
            name=self.name(),
            state="stopping" if self.is_draining() else "degraded" if problems else "up",
            is_self=is_self,
            problems=problems,
            version=VERSION,
            config_hash=dashboard.config_hash,
            in_flight=sum(len(worker.attempts) for worker in self.registry.workers.values()),
            queued_requests=sum(model.pool.admission.queued for model in models.values()),
            requests=dashboard.window.summary(now)["requests"],
            hit_rate=ratio(prompt_tokens - uncached_tokens, prompt_tokens),
            remembered_requests=len(dashboard.requests),
        )

    def _figures(self) -> _Figures:
        window = self.dashboard.window.export(time.monotonic())
        advice = {model: self.dashboard.advice(model) for model in self.registry.models}
        return _Figures(self._row(is_self=False), samples(self.metrics), window, advice)

    def _overview(self) -> _Overview:
        recent, now = self.dashboard.requests, time.monotonic()
        timelines = {m: self.dashboard.timeline(m).export(now) for m in self.registry.models}
        return _Overview(recent.newest(_LISTED_ROWS), recent.costs(_CANDIDATES), timelines)
