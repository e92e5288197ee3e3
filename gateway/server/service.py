"""Puts the gateway together, changes its config, and takes it apart."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from aiohttp import web
from yarl import URL

from gateway.base.errors import UsageError
from gateway.base.tasks import Tasks
from gateway.config import Config
from gateway.config.tls import Listener, server_context
from gateway.dashboard.gauges import FleetGauges
from gateway.dashboard.live import Insight
from gateway.metrics.accounts import Accounts
from gateway.metrics.series import Metrics
from gateway.metrics.warnings import BudgetWarnings
from gateway.models.fleet import Fleet
from gateway.models.model import Model
from gateway.models.roster import Roster
from gateway.models.tokenizers import Tokenizers
from gateway.pipeline.dispatch import Dispatcher
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.stored import StoredResponses
from gateway.request.prepared import Job
from gateway.request.record import Outcome
from gateway.server.admin import AdminApi
from gateway.server.public import public_app
from gateway.server.reload import ConfigSource, follow_edits
from gateway.summaries.shelves import Summaries
from gateway.workers.connections import Access, Connections

LAST_WORDS_SECONDS = 2  # for the error events of the requests that a stop cuts short


class Gateway:
    url: str
    admin_url: str

    def __init__(self, config: Config, tokenizers: Tokenizers, stack: AsyncExitStack) -> None:
        self._stack = stack
        self._tls = Listener(config.tls) if config.tls else None
        self._connections, self._tasks, self._metrics = Connections(config), Tasks(), Metrics()
        stack.push_async_callback(self._connections.close)
        stack.push_async_callback(self._tasks.close)
        self.fleet = Fleet(config, self._tasks, tokenizers, self._connections)
        self._roster = Roster(self.fleet, self._connections, self._tasks)
        dispatcher = Dispatcher(self.fleet, self._connections)
        self._insight = Insight(self.fleet, self._metrics)
        stack.callback(self._insight.close)
        accounts, stored = Accounts(self._metrics), StoredResponses(self.fleet, self._connections)
        self._warnings = BudgetWarnings()
        summaries = Summaries(config.summary_store, dispatcher.complete, self._metrics, self._tasks)
        stack.callback(summaries.close)
        self._pipeline = Pipeline(
            self.fleet, dispatcher, accounts, self._observe, stored, summaries
        )
        stack.callback(self._pipeline.close)
        self._metrics.registry.register(FleetGauges(self.fleet))

    async def start(self, source: ConfigSource | None) -> None:
        config, drain = self.fleet.config, self._pipeline.drain
        admin = AdminApi(self.fleet, self._metrics, self._insight, drain).app()
        self.admin_url, _ = await self._listen(admin, config.admin_port)
        self.url, self._public = await self._listen(public_app(self._pipeline), config.port)
        self._stack.callback(drain.end)
        await self.fleet.check(config)
        self._insight.configure(config)
        self._roster.configure(config)
        self._tasks.start(self._insight.run())
        if source:
            self._tasks.start(follow_edits(source, config, self.configure, self._metrics.registry))

    async def ready(self) -> None:
        """Returns once every worker is up and every model can be counted."""
        while True:
            models, workers = self.fleet.models.values(), self.fleet.workers.values()
            if all(w.healthy for w in workers) and all(model.ready for model in models):
                return
            await asyncio.sleep(0.01)

    async def configure(self, config: Config) -> None:
        """All of the config applies, or it raises UsageError or BudgetError and none does."""
        if _address(config) != _address(self.fleet.config):
            raise UsageError(
                "host, the ports, and turning tls or client_ca on or off need a restart"
            )
        if config.summary_store != self.fleet.config.summary_store:
            raise UsageError("summary_store needs a restart")
        certificates = config.tls and server_context(config.tls)
        access = await asyncio.to_thread(Access, config)  # reads the system's authorities
        await self.fleet.check(config)
        self._insight.configure(config)  # the last step that can fail
        if self._tls and certificates:
            self._tls.newest = certificates
        self._connections.access = access
        self._pipeline.tenants.configure(config)
        self.fleet.configure(config)
        self._roster.configure(config)

    async def drain(self) -> None:
        """Fails readiness, stops listening, and gives the open requests time to finish."""
        config, drain = self.fleet.config, self._pipeline.drain
        drain.begun = True
        await asyncio.sleep(config.drain_delay_seconds)
        await self._public.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(drain.wait(), config.timeouts.drain_seconds)

    def _observe(self, outcome: Outcome, job: Job, model: Model) -> None:
        """Shows a request that has ended to the parts that learn from traffic."""
        fitted, usage = job.fitted, outcome.usage
        comparable = fitted and ((job.count and job.count.exact) or fitted.prompt.media_parts)
        if comparable and fitted and usage and outcome.worker:
            model.counting.observe(outcome.worker, fitted, usage.prompt_tokens)
        if fitted:
            self._warnings.tell(model.name, fitted, outcome.pools, time.monotonic())
        self._insight.observe(outcome, job, time.monotonic())

    async def _listen(self, app: web.Application, port: int) -> tuple[str, web.TCPSite]:
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=LAST_WORDS_SECONDS
        )
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        host, context = self.fleet.config.host, self._tls.context if self._tls else None
        site = web.TCPSite(runner, host, port, backlog=4096, ssl_context=context)
        try:
            await site.start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UsageError(f"cannot listen on {host}:{port}: {cause}") from None
        scheme = "https" if context else "http"
        return str(URL.build(scheme=scheme, host=host, port=runner.addresses[0][1])), site


@asynccontextmanager
async def running(
    config: Config, tokenizers: Tokenizers | None = None, source: ConfigSource | None = None
) -> AsyncIterator[Gateway]:
    """Gateways in one process may share their `tokenizers`."""
    async with AsyncExitStack() as stack:
        gateway = Gateway(config, tokenizers or Tokenizers(), stack)
        await gateway.start(source)
        yield gateway


def _address(config: Config) -> tuple[object, ...]:
    """OpenSSL settles whether to ask for a client's certificate before a context can be swapped."""
    asks_clients = bool(config.tls.client_ca) if config.tls else None
    return config.host, config.port, config.admin_port, asks_clients
