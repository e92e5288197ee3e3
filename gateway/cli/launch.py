import asyncio
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import uvloop
from typer import Argument, Option

from gateway.base.errors import UsageError
from gateway.cli.local_workers import WorkerPlan, plan_workers, started, until_all_exit
from gateway.cli.options import AdminPort, ConfigFile, Host, Port, Tokenizer
from gateway.config import Config
from gateway.config.file import load_config
from gateway.server import process
from gateway.server.reload import ConfigSource


def launch(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub model or a folder.")],
    vllm_flags: Annotated[
        list[str] | None, Argument(metavar="[-- VLLM_FLAGS]", help="Given to every `vllm serve`.")
    ] = None,
    workers: Annotated[
        int | None,
        Option(min=1, max=1024, metavar="N", help="Start this many, without looking for GPUs."),
    ] = None,
    config: ConfigFile = None,
    tokenizer: Tokenizer = None,
    host: Host = None,
    port: Port = None,
    admin_port: AdminPort = None,
) -> None:
    """Start a vLLM worker on each local GPU, and the gateway in front of them."""
    address = {"host": host, "port": port, "admin_port": admin_port}
    settings = load_config(config, tokenizer=tokenizer, **address)
    plans = plan_workers(model, vllm_flags or [], workers)

    def with_workers(given: Config) -> Config:
        return given.model_copy(update={"workers": [*given.workers, *(plan.url for plan in plans)]})

    def load() -> Config:
        return with_workers(load_config(config, tokenizer=tokenizer, **address))

    with suppress(asyncio.CancelledError):
        uvloop.run(
            _run(with_workers(settings), ConfigSource(config, load) if config else None, plans)
        )


async def _run(settings: Config, source: ConfigSource | None, plans: Sequence[WorkerPlan]) -> None:
    gateway = asyncio.create_task(process.serve(settings, source))
    # No signal may leave a worker running. Once it listens, the gateway handles the first two.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, gateway.cancel)
    async with started(plans) as processes:
        exits = asyncio.create_task(until_all_exit(processes))
        exits.add_done_callback(lambda _: gateway.cancel())
        try:
            await gateway
        finally:
            if not exits.cancel():
                raise UsageError("every vLLM worker has exited; their output above says why")
