"""A deployment check finds the workers, tries each, and compares the config with them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing

from budget.serving import Fitter
from gateway.config import Config
from gateway.models.tokenizers import Tokenizers
from gateway.offline.check.finding import Finding, failed, ok, warning
from gateway.offline.check.worker import WorkerCheck
from gateway.workers.card import ModelCard
from gateway.workers.connections import Connections
from gateway.workers.discovery.follow import DiscoverySource, sources
from gateway.workers.discovery.source import DiscoveryError, Urls

WORKERS_AT_ONCE = 32

Report = tuple[str, list[Finding]]
"""A report is the name of what was checked, and the findings about it."""


async def check_deployment(config: Config, tokenizers: Tokenizers) -> AsyncIterator[Report]:
    urls = dict.fromkeys(config.workers)
    for source in sources(config.discovery):
        found, finding = await _look_up(source)
        urls |= dict.fromkeys(sorted(found))
        yield source.name, [finding]
    cards: dict[str, list[ModelCard]] = defaultdict(list)
    listed = list(urls)
    connections = Connections(config)
    try:
        for start in range(0, len(listed), WORKERS_AT_ONCE):
            batch = listed[start : start + WORKERS_AT_ONCE]
            checks = (WorkerCheck(url, config, connections, tokenizers).run() for url in batch)
            for url, (card, findings) in zip(batch, await asyncio.gather(*checks), strict=True):
                if card:
                    cards[card.name].append(card)
                yield url, findings
    finally:
        await connections.close()
    for name, own in cards.items():
        yield name, list(_model(name, own, config))
    served = {name for own in cards.values() for card in own for name in card.names}
    for name in sorted({*config.models, *config.aliases.values()} - served) if cards else ():
        yield name, [warning("the config names this model, and no worker serves it")]


async def _look_up(source: DiscoverySource) -> tuple[Urls, Finding]:
    try:
        async with aclosing(source.follow()) as answers:
            found = await anext(answers)
    except DiscoveryError as error:
        return Urls(), failed(str(error))
    return found, ok(f"workers found: {len(found)}") if found else failed("finds no worker")


def _model(name: str, cards: Iterable[ModelCard], config: Config) -> Iterator[Finding]:
    windows = sorted({card.window for card in cards if card.window})
    if len(windows) > 1:
        yield warning(f"its workers differ in --max-model-len, so the least is used: {windows}")
    for tenant, budget in config.budgets(name).items():
        whose = f"tenant {tenant}: " if tenant else ""
        if (window := min(windows, default=budget.window)) is None:
            yield warning(f"{whose}its workers report no max_model_len; set context_budget.window")
            continue
        try:
            fitter = Fitter(budget, window)
        except ValueError as error:
            yield failed(f"{whose}{error}")
        else:
            yield ok(f"{whose}prompts may take {fitter.budget} of {fitter.window} tokens")
            yield from (warning(whose + text) for text in fitter.warnings)
