from functools import partial

import uvloop

from gateway.cli.options import (
    AdminPort,
    ConfigFile,
    Host,
    Port,
    PrefillWorkers,
    Tokenizer,
    Workers,
)
from gateway.config.file import load_serving_config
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
    load = partial(
        load_serving_config,
        config,
        workers=workers,
        prefill_workers=prefill_workers,
        tokenizer=tokenizer,
        host=host,
        port=port,
        admin_port=admin_port,
    )
    uvloop.run(process.serve(load(), ConfigSource(config, load) if config else None))
