from typing import Annotated

import uvloop
from rich.console import Console
from rich.text import Text
from typer import Exit, Option

from gateway.base.errors import UsageError
from gateway.cli.options import ConfigFile, PrefillWorkers, Tokenizer, Workers
from gateway.config import Config
from gateway.config.file import load_serving_config
from gateway.config.keys import unreadable_keys
from gateway.config.tls import client_context, server_context
from gateway.models.tokenizers import Tokenizers
from gateway.offline.check.deployment import check_deployment
from gateway.offline.check.finding import Finding, Level, failed, ok
from gateway.offline.terminal import text

_STYLES = {Level.OK: "green", Level.WARNING: "yellow", Level.FAILED: "bold red"}


def check(
    workers: Workers = None,
    prefill_workers: PrefillWorkers = None,
    config: ConfigFile = None,
    tokenizer: Tokenizer = None,
    file_only: Annotated[
        bool, Option("--file-only", help="Validate the file, and leave the network alone.")
    ] = False,
) -> None:
    """Validate a config file, and try each worker. Exits with 1 if a trial fails."""
    if not config and not workers:
        raise UsageError("nothing to check: give --config FILE or --worker URL")
    settings = load_serving_config(
        config, workers=workers, prefill_workers=prefill_workers, tokenizer=tokenizer
    )
    client_context(settings.worker_tls)
    if settings.tls:
        server_context(settings.tls)
    unreadable = [
        failed(f"{problem}, so the key is revoked") for problem in unreadable_keys(settings)
    ]
    if config:
        _show(str(config), unreadable or [ok("is valid")])
    passes = file_only or uvloop.run(_passes(settings))
    if unreadable or not passes:
        raise Exit(1)


async def _passes(config: Config) -> bool:
    tokenizers, levels = Tokenizers(), set[Level]()
    await tokenizers.load_named(config)
    async for subject, findings in check_deployment(config, tokenizers):
        _show(subject, findings)
        levels |= {finding.level for finding in findings}
    return Level.FAILED not in levels


def _show(subject: str, findings: list[Finding]) -> None:
    console = Console(soft_wrap=True)
    console.print(text(subject, "bold"))
    for finding in findings:
        level = (f"  {finding.level:9}", _STYLES[finding.level])
        console.print(Text.assemble(level, text(finding.text)))
