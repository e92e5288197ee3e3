"""`warmgate serve`."""

import uvloop

from gateway import service
from gateway.cli.options import AdminPort, ConfigFile, Host, Port, Tokenizer, Workers
from gateway.config_file import load_config
from gateway.errors import UsageError


def serve(
    workers: Workers = None,
    config: ConfigFile = None,
    tokenizer: Tokenizer = None,
    host: Host = None,
    port: Port = None,
    admin_port: AdminPort = None,
) -> None:
    """Run the gateway in front of vLLM workers."""
    settings = load_config(
        config, workers=workers, tokenizer=tokenizer, host=host, port=port, admin_port=admin_port
    )
    if not settings.workers:
        raise UsageError("no workers: give --worker URL, or `workers` in the config file")
    uvloop.run(service.serve(settings))
