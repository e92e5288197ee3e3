"""The running gateway: how its parts are wired, reconfigured and stopped."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from aiohttp import web
from yarl import URL

from gateway.base.errors import UsageError
from gateway.base.shared_map import SharedMap
from gateway.base.tasks import Tasks, expire
from gateway.config import Config, LiveConfig
from gateway.config.edits import check_edit
from gateway.config.tls import Listener, server_context
from gateway.dashboard.gauges import StateGauges
from gateway.dashboard.live import Dashboard
from gateway.dashboard.service_view import ServiceView
from gateway.dashboard.usage import UsageView
from gateway.metrics.access_log import log_request
from gateway.metrics.choices import ChoiceMetrics
from gateway.metrics.series import Metrics
from gateway.metrics.tracing import tracer_from_environment
from gateway.metrics.warnings import BudgetWarnings
from gateway.models.odd_workers import compare_templates
from gateway.models.reconciler import Reconciler
from gateway.models.registry import Registry
from gateway.models.tokenizers import Tokenizers
from gateway.pipeline.background import BackgroundResponses
from gateway.pipeline.choose import MAX_TOOL_LOOPS, ModelChooser
from gateway.pipeline.forward import Forwarder
from gateway.pipeline.handler import Handler
from gateway.pipeline.own_requests import complete
from gateway.pipeline.parse import Parser
from gateway.pipeline.prepare import Preparer
from gateway.pipeline.stored import StoredResponses
from gateway.server.admin import AdminApi
from gateway.server.drain import Drain
from gateway.server.listening import Ports
from gateway.server.public import PublicApi
from gateway.server.reload import ConfigSource, follow_edits
from gateway.server.unread import drop_stalled_readers
from gateway.summaries.service import Summaries
from gateway.tenants.auth import Authenticator
from gateway.tenants.cpu import FairExecutor
from gateway.tenants.memory import BodyMemory
from gateway.usage.billing import Billing
from gateway.usage.ledger import Ledger
from gateway.workers.connections import Access, Connections

if TYPE_CHECKING:
    from gateway.sharing.service import Sharing

SHUTDOWN_SECONDS = 2  # for the error events of the requests that a stop cuts short


class Gateway:
    url: str
    admin_url: str

    def __init__(self, config: Config, tokenizers: Tokenizers, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._config = live = LiveConfig(config)
        self._tls = Listener(config.tls) if config.tls else None
        self._connections = connections = Connections(config)
        self._tasks, self._metrics, self._drain = Tasks(), Metrics(), Drain()
        self._tenants = Authenticator(config)
        self._ports = Ports(live, self._tls.context if self._tls else None, self._tasks)
        self._ledger = Ledger(live, self._tenants, self._count_replicas)
        stack.push_async_callback(self._ledger.close)  # after all that can end a request
        stack.push_async_callback(connections.close)
        stack.push_async_callback(self._tasks.close)
        self._registry = registry = Registry(live, self._tasks, tokenizers, connections)
        self._reconciler = Reconciler(registry)
        self._dashboard = stack.enter_context(closing(Dashboard(registry, self._metrics)))
        self._usage = UsageView(self._ledger, self._tenants)
        self._metrics.registry.register(self._usage)

        billing = Billing(self._metrics, self._ledger.add)
        write = partial(complete, registry, connections, billing)
        summaries = Summaries(config.store_of_summaries, write, self._metrics, self._tasks)
        self._store = stack.enter_context(closing(summaries.store))
        stored = StoredResponses(live, registry, connections)
        executor = stack.enter_context(closing(FairExecutor()))
        self._choices = ChoiceMetrics(self._metrics)
        self._choices.configure(config)
        subscribers = (
            registry.check_count,
            BudgetWarnings().observe,
            self._dashboard.observe,
            self._metrics.observe,
            self._choices.observe,
            billing.observe,
            log_request,
        )
        if tracer := tracer_from_environment():
            stack.push_async_callback(tracer.close)
        background = BackgroundResponses(live, registry, connections)
        stack.push_async_callback(background.close)
        tool_loops: SharedMap[str] = SharedMap(MAX_TOOL_LOOPS)
        parser = Parser(live, BodyMemory(live), executor, tokenizers.memo)
        preparer = Preparer(live, parser, stored, summaries, executor)
        chooser = ModelChooser(registry, stored.holder, tool_loops)
        self._sharing: Sharing | None = None
        if server := config.shared_state:
            from gateway.sharing import service  # a lone gateway loads no Valkey client

            maps: dict[str, SharedMap[Any]] = {
                "deep_cuts": preparer.deep_cuts,
                "tool_loops": tool_loops,
            }
            self._sharing = service.Sharing(server, self._tenants, registry, self._dashboard, maps)
        self._metrics.registry.register(StateGauges(registry, self._sharing))
        self._handler = Handler(
            config=live,
            tenants=self._tenants,
            registry=registry,
            chooser=chooser,
            parser=parser,
            preparer=preparer,
            executor=executor,
            forwarder=Forwarder(live, registry, connections, stored),
            stored=stored,
            background=background,
            diagnose=self._dashboard.diagnose,
            subscribers=subscribers,
            open_requests=self._dashboard.requests.open,
            tracer=tracer,
        )

    async def start(self, source: ConfigSource | None) -> None:
        config, drain, sharing = self._config.current, self._drain, self._sharing
        watched = self._registry, self._metrics, self._dashboard, self._usage, self._store
        view = ServiceView(*watched, lambda: drain.begun, self._name, sharing)
        admin = AdminApi(
            config=self._config,
            keys=self._tenants,
            registry=self._registry,
            metrics=self._metrics,
            view=view,
            usage=self._usage,
            drain=drain,
            public_url=lambda: self.url,
            share_cordons=sharing.share_cordons if sharing else None,
        )
        public = PublicApi(self._handler, drain)
        await self._ledger.start()
        self.admin_url, _ = await self._listen(admin.app(), config.admin_port)
        self.url, self._public = await self._listen(public.app(), config.port)
        self._stack.callback(expire, drain.open)
        await self._registry.check(config)
        self._dashboard.configure(config)
        if sharing:
            await sharing.start(self._name(), view.answer, self._tasks)
        self._reconciler.reconcile()
        self._tasks.start(self._dashboard.sample_workers())
        self._tasks.start(compare_templates(self._registry))
        if source:
            series, note = self._metrics.registry, self._dashboard.note_config_problem
            keep_only = self._tenants.keep_only
            self._tasks.start(follow_edits(source, config, self.configure, keep_only, series, note))

    async def ready(self) -> None:
        """Return once every worker is up and every model can be counted."""
        while True:
            models, workers = self._registry.models.values(), self._registry.workers.values()
            if all(w.healthy for w in workers) and all(model.ready for model in models):
                return
            await asyncio.sleep(0.01)

    async def configure(self, config: Config) -> None:
        """All of the config applies, or it raises UsageError or BudgetError and none does."""
        check_edit(self._config.current, config)
        certificates = config.tls and server_context(config.tls)
        access = await asyncio.to_thread(Access, config)  # reads the system's authorities
        await self._registry.check(config)
        self._dashboard.configure(config)  # the last step that can fail
        if self._tls and certificates:
            self._tls.newest = certificates
        self._connections.access = access
        self._tenants.configure(config)
        self._config.current = config
        self._registry.configure(config)
        self._choices.configure(config)
        self._reconciler.reconcile()

    async def drain(self) -> None:
        """Fail readiness, stop listening, and give the open requests time to finish."""
        config, drain = self._config.current, self._drain
        drain.begun = True
        await asyncio.sleep(config.drain_delay_seconds)
        self._public.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(drain.wait(), config.timeouts.drain_seconds)

    def _name(self) -> str:
        return f"{socket.gethostname()}:{URL(self.admin_url).port}"

    def _count_replicas(self) -> int:
        return 1 + len(self._sharing.peer_names) if self._sharing else 1

    async def _listen(self, app: web.Application, port: int) -> tuple[str, asyncio.Server]:
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=SHUTDOWN_SECONDS)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        assert runner.server
        self._tasks.start(drop_stalled_readers(runner.server, self._config))
        host = self._config.current.host
        try:
            server = await self._ports.listen(runner.server, port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UsageError(f"cannot listen on {host}:{port}: {cause}") from None
        self._stack.callback(server.close)
        scheme, port = "https" if self._tls else "http", server.sockets[0].getsockname()[1]
        return str(URL.build(scheme=scheme, host=host, port=port)), server


@asynccontextmanager
async def running(
    config: Config, tokenizers: Tokenizers | None = None, source: ConfigSource | None = None
) -> AsyncIterator[Gateway]:
    """Gateways in one process may share their `tokenizers`."""
    async with AsyncExitStack() as stack:
        gateway = Gateway(config, tokenizers or Tokenizers(), stack)
        await gateway.start(source)
        yield gateway
