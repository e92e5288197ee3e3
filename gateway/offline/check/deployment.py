"""A deployment check finds the workers, tries each, and compares the config with them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing

from budget.serving import Fitter
from gateway.config import Config
from gateway.models.fallback_names import unknown_fallbacks
from gateway.models.tokenizers import Tokenizers
from gateway.offline.check.finding import Finding, failed, ok, warning
from gateway.offline.check.transfer import check_transfers
from gateway.offline.check.worker import WorkerCheck
from gateway.workers.card import ModelCard
from gateway.workers.connections import Connections
from gateway.workers.discovery.follow import DiscoverySource, sources
from gateway.workers.discovery.source import DiscoveryError, Urls
from gateway.workers.worker import Role

WORKERS_AT_ONCE = 32

Report = tuple[str, list[Finding]]
"""A report is the name of what was checked, and the findings about it."""


async def check_deployment(config: Config, tokenizers: Tokenizers) -> AsyncIterator[Report]:
    roles: dict[str, Role] = {}
    for role, urls, discovery in (
        (Role.DECODE, config.workers, config.discovery),
        (Role.PREFILL, config.prefill_workers, config.discovery.prefill()),
    ):
        roles |= dict.fromkeys(urls, role)
        for source in sources(discovery):
            found, finding = await _look_up(source)
            roles |= dict.fromkeys(sorted(found), role)
            yield source.name, [finding]
    cards: dict[str, dict[str, ModelCard]] = defaultdict(dict)
    listed = list(roles)
    connections = Connections(config)
    try:
        for start in range(0, len(listed), WORKERS_AT_ONCE):
            batch = listed[start : start + WORKERS_AT_ONCE]
            checks = (WorkerCheck(url, config, connections, tokenizers).run() for url in batch)
            for url, (card, findings) in zip(batch, await asyncio.gather(*checks), strict=True):
                if card:
                    cards[card.name][url] = card
                yield url, findings
        for name, own in cards.items():
            findings = list(_model(name, own.values(), config))
            if prefillers := [url for url in own if roles[url] is Role.PREFILL]:
                decoders = [url for url in own if roles[url] is Role.DECODE]
                findings += await check_transfers(name, prefillers, decoders, connections)
            yield name, findings
    finally:
        await connections.close()
    served = {name for own in cards.values() for card in own.values() for name in card.names}
    for name in sorted(config.model_names - served) if cards else ():
        yield name, [warning("the config names this model, and no worker serves it")]
    if cards and (unknown := list(unknown_fallbacks(config, served))):
        yield "fallback", list(map(failed, unknown))
    if problems := config.passable_windows():
        yield "tenants", list(map(warning, problems))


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
