"""Puts the gateway together, and takes it apart."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from yarl import URL

from gateway.api.admin import AdminApi
from gateway.api.dispatch import Dispatcher
from gateway.api.public import PublicApi
from gateway.config import Config
from gateway.errors import UsageError
from gateway.reporting.gauges import WorkerGauges
from gateway.reporting.log import log, log_to_stderr
from gateway.reporting.metrics import Metrics
from gateway.tasks import Tasks
from gateway.workers.connections import Connections
from gateway.workers.fleet import Fleet
from gateway.workers.health import watch
from gateway.workers.tokenizers import Tokenizers

COUNTING_THREADS = 2
SHUTDOWN_SECONDS = 30


@dataclass(frozen=True)
class Gateway:
    url: str
    admin_url: str
    fleet: Fleet

    async def ready(self) -> None:
        """Returns once every worker is up and every model can be counted."""
        while True:
            models, workers = self.fleet.models.values(), self.fleet.workers.values()
            if all(w.healthy for w in workers) and all(model.ready for model in models):
                return
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running(config: Config, tokenizers: Tokenizers | None = None) -> AsyncIterator[Gateway]:
    """Gateways in one process may share their `tokenizers`."""
    async with AsyncExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(COUNTING_THREADS))
        connections, tasks, metrics = Connections(config), Tasks(), Metrics()
        stack.push_async_callback(connections.close)
        stack.push_async_callback(tasks.close)
        fleet = Fleet(config, tasks, tokenizers or Tokenizers())
        metrics.registry.register(WorkerGauges(fleet))
        dispatcher = Dispatcher(fleet, connections, config.timeouts)
        public = PublicApi(config, fleet, dispatcher, metrics, threads)
        admin_url = await _listen(stack, AdminApi(fleet, metrics).app(), config, config.admin_port)
        url = await _listen(stack, public.app(), config, config.port)
        await fleet.load_named_tokenizers()
        for worker in fleet.workers.values():
            tasks.start(watch(worker, fleet, connections, config.health_check_seconds))
        yield Gateway(url, admin_url, fleet)


async def serve(config: Config) -> None:
    """Runs as the whole process, until SIGINT or SIGTERM."""
    log_to_stderr()
    sys.setswitchinterval(0.001)  # the event loop waits this long for a counting thread
    async with running(config) as gateway:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        log("listening", url=gateway.url, admin_url=gateway.admin_url)
        await stop.wait()
        log("stopping")


async def _listen(stack: AsyncExitStack, app: web.Application, config: Config, port: int) -> str:
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=SHUTDOWN_SECONDS
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, config.host, port, backlog=4096).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UsageError(f"cannot listen on {config.host}:{port}: {cause}") from None
    return str(URL.build(scheme="http", host=config.host, port=runner.addresses[0][1]))
