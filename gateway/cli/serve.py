import uvloop

from gateway.base.errors import UsageError
from gateway.cli.options import (
    AdminPort,
    ConfigFile,
    Host,
    Port,
    PrefillWorkers,
    Tokenizer,
    Workers,
)
from gateway.config import Config
from gateway.config.file import load_config
from gateway.server import process
from gateway.server.reload import ConfigSource


def serve(
    workers: Workers = None,
    prefill_workers: PrefillWorkers = None,
    config: ConfigFile = None,
    tokenizer: Tokenizer = None,
    host: Host = None,
    port: Port = None,
    admin_port: AdminPort = None,
) -> None:
    """Run the gateway in front of vLLM workers."""

    def load() -> Config:
        address = {"host": host, "port": port, "admin_port": admin_port}
        settings = load_config(
            config, workers=workers, prefill_workers=prefill_workers, tokenizer=tokenizer, **address
        )
        if not settings.workers and not settings.discovery.enabled:
            raise UsageError("no workers: give --worker URL, or `workers` or `discovery` in a file")
        return settings

    uvloop.run(process.serve(load(), ConfigSource(config, load) if config else None))
