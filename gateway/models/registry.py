"""The registry of all workers, grouped by the model that they serve."""

import time
from collections.abc import Callable, Collection

from gateway.base.errors import ApiError, invalid, unavailable
from gateway.base.log import log
from gateway.base.tasks import Tasks, expire
from gateway.config import Config, LiveConfig
from gateway.models.cordons import Cordons, CordonTable
from gateway.models.fallback_names import check_fallback_names
from gateway.models.model import Model
from gateway.models.pool import WorkerPool
from gateway.models.resources import Resources
from gateway.models.sides import usable_sides
from gateway.models.tokenizers import Tokenizers
from gateway.request.outcome import Failure, RequestOutcome
from gateway.tenants.tenant import ANONYMOUS, Tenant
from gateway.workers.card import ModelCard
from gateway.workers.connections import Connections
from gateway.workers.scrape import Scrape
from gateway.workers.version import Version
from gateway.workers.worker import BUSY_STATUSES, Role, Worker

RETIRE_SECONDS = 600
_NOT_ANSWERED = "No worker of this model has answered yet."


class Registry:
    def __init__(
        self, config: LiveConfig, tasks: Tasks, tokenizers: Tokenizers, connections: Connections
    ) -> None:
        self.config = config
        self.workers: dict[str, Worker] = {}
        self.models: dict[str, Model] = {}
        """A model outlasts its workers for a while, so that its clients get a 503 and not a 404."""
        self.names: dict[str, Model] = {}
        """A client may ask for any of these names, LoRA adapters included."""
        self.cordons = Cordons()
        self.on_new_model: Callable[[Model], None] = lambda model: None
        self.resources = Resources(tokenizers, connections, tasks)

    @property
    def ready(self) -> bool:
        return any(model.ready for model in self.models.values())

    async def check(self, config: Config) -> None:
        """Raise UsageError or TokenizerError, so that a mistake shows before it is in force."""
        await self.resources.tokenizers.load_named(config)
        await check_fallback_names(config, self.resources.connections, self.names)
        for model in [model for model in self.models.values() if model.pool.workers]:
            await model.prompts.check(config)

    def configure(self, config: Config) -> None:
        for model in self.models.values():
            model.configure(config)

    def resolve_name(self, asked: str | None, tenant: Tenant = ANONYMOUS) -> str:
        """Return the workers' name for a model or a LoRA adapter, or a weighted alias's own.

        To a tenant, a model that it may not use is like one that does not exist.
        """
        config = self.config.current
        name = config.plain_aliases.get(asked or "", asked or "")
        if not name and tenant.models and len(tenant.models) == 1:
            (name,) = tenant.models
        if name in config.weighted_aliases:
            is_usable = bool(usable_sides(config, name, tenant))
        else:
            is_expected = name in self.names or bool(tenant.models) or name in config.model_names
            is_usable = is_expected and tenant.may_use(name)
        if is_usable:
            return name
        if not self.models:
            raise unavailable(_NOT_ANSWERED)
        names = {*self.names, *config.weighted_aliases}
        served = ", ".join(filter(tenant.may_use, sorted(names)))
        if asked:
            message = f"The model {asked[:200]!r} does not exist. Served here: {served}."
            raise ApiError(404, "model_not_found", message, param="model")
        active = [model for model in self.models.values() if model.pool.workers]
        if len(active) > 1 or tenant.models:
            raise invalid(f"Name a model. Served here: {served}.", "model")
        model, *_ = active or self.models.values()
        return model.name

    def model(self, name: str) -> Model:
        """Return the model that workers serve under a name, or raise a 503."""
        if name not in self.names:
            raise unavailable(_NOT_ANSWERED)
        return self.names[name]

    def is_live(self, name: str, without: Collection[str] = ()) -> bool:
        """Whether a worker, other than those at the URLs `without`, can take a name's requests."""
        if not (model := self.names.get(name)) or model.prompts.problem:
            return False
        workers = model.pool.workers.values()
        return any(w.available and w.serves(name) and w.url not in without for w in workers)

    def was_lost(self, url: str, since: float) -> bool:
        """Whether a worker has been away, cordoned or restarted since a time."""
        worker = self.workers.get(url)
        return not worker or not worker.available or worker.lost_at > since

    def add(self, url: str, role: Role) -> Worker:
        self.workers[url] = Worker(url, role, cordoned=url in self.cordons)
        return self.workers[url]

    def remove(self, url: str) -> None:
        """Remove a worker. Its open requests go on."""
        worker = self.workers[url]
        if model := self._model_of(worker):
            model.remove(worker)
        del self.workers[url]
        self._index_names()
        log("worker_removed", worker=url)

    def mark_up(self, worker: Worker, card: ModelCard, version: Version, scrape: Scrape) -> None:
        before = self._model_of(worker)
        restarted = _restarted(worker, scrape)
        changed = worker.fault or card != worker.card or scrape.capacity != worker.scrape.capacity
        if worker.fault:
            log("worker_up", worker=worker.url, model=card.name)
        if (worker.fault or version != worker.version) and (warning := version.warning):
            log("worker_outdated", level="warning", worker=worker.url, problem=f"It {warning}.")
        sleep_changed = scrape.asleep != worker.scrape.asleep
        worker.token_seconds = scrape.token_seconds_since(worker.scrape) or worker.token_seconds
        worker.fault, worker.card, worker.version, worker.scrape = None, card, version, scrape
        if card.name not in self.models:
            self.models[card.name] = Model(card, self.config.current, self.resources)
            self.on_new_model(self.models[card.name])
        model = self.models[card.name]
        if before and before is not model:
            before.remove(worker)
        if changed:
            model.add(worker)
            self._index_names()
        router = model.pools[worker.role].router
        if restarted or (sleep_changed and scrape.asleep):  # sleep empties the cache
            router.reset_cache(worker.url)
            worker.lost_at = time.monotonic()
        if scrape.load:
            router.observe(worker.url, scrape.load, time.monotonic())
        if sleep_changed:
            self._note_sleep(worker, model.pools[worker.role])
        self._retire_models()

    def mark_down(self, worker: Worker, problem: str) -> None:
        if problem != worker.fault:
            log("worker_down", level="warning", worker=worker.url, problem=problem)
        worker.fault = problem
        self._update_availability(worker)

    def note_failure(self, worker: Worker, failure: Failure) -> None:
        if not failure.sent:
            self.mark_down(worker, failure.cause)
        elif not failure.mid_reply and failure.status not in BUSY_STATUSES:
            worker.failing = True

    def check_count(self, outcome: RequestOutcome) -> None:
        """Compare the gateway's count of a served request with the worker's."""
        if model := self.models.get(outcome.model):
            model.prompts.counting.observe(outcome)

    def mark_stalled(self, worker: Worker, stalled: bool) -> None:
        if stalled != worker.stalled:
            worker.stalled = stalled
            log("worker_stalled" if stalled else "worker_resumed", worker=worker.url)
            self._update_availability(worker)

    def cordon(self, worker: Worker, cordoned: bool) -> None:
        self.merge_cordons(self.cordons.change(worker.url, cordoned))

    def merge_cordons(self, table: CordonTable) -> None:
        self.cordons.merge(table)
        for url, worker in self.workers.items():
            if worker.cordoned != (url in self.cordons):
                worker.cordoned = not worker.cordoned
                log("worker_cordoned" if worker.cordoned else "worker_uncordoned", worker=url)
                self._update_availability(worker)

    def _note_sleep(self, worker: Worker, pool: WorkerPool) -> None:
        log("worker_asleep" if worker.scrape.asleep else "worker_awake", worker=worker.url)
        pool.update_availability(worker)
        if worker.scrape.asleep and pool.available_count():
            expire(worker.unanswered)  # before 0.35, vLLM would queue them until it wakes

    def _update_availability(self, worker: Worker) -> None:
        worker.lost_at = time.monotonic()
        if model := self._model_of(worker):
            model.pools[worker.role].update_availability(worker)

    def _model_of(self, worker: Worker) -> Model | None:
        """A worker that has been removed has no model, even if another took its address."""
        listed = self.workers.get(worker.url) is worker
        return self.models.get(worker.card.name) if worker.card and listed else None

    def _retire_models(self) -> None:
        """Forget the models whose workers are long gone, unless the config still expects them."""
        for name, model in list(self.models.items()):
            expired = time.monotonic() - model.pool.last_removal_at > RETIRE_SECONDS
            if expired and not model.workers and name not in self.config.current.model_names:
                self.models.pop(name).prompts.close()
                self._index_names()
                log("model_retired", model=name)

    def _index_names(self) -> None:
        self.names = {
            name: self.models[worker.card.name]
            for worker in self.workers.values()
            if worker.card
            for name in worker.card.names
        } | self.models


def _restarted(worker: Worker, scrape: Scrape) -> bool:
    if scrape.started_at is None:
        return bool(worker.fault)  # it was away, and nothing says that it is the same process
    return worker.scrape.started_at not in (None, scrape.started_at)
