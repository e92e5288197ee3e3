"""A worker check generates only three tokens, so it is safe in production."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import msgspec

from budget import TokenizerError
from gateway.config import Config
from gateway.models.counting import check_parity
from gateway.models.tokenizers import Tokenizers
from gateway.offline.check.finding import Finding, failed, ok, warning
from gateway.protocols.chat import CHAT
from gateway.workers.card import ModelCard, parse_card
from gateway.workers.connections import Connections, describe_failure
from gateway.workers.kv_events.sources import find_sources
from gateway.workers.scrape import Scrape, fetch_scrape
from gateway.workers.version import Version, fetch_version
from router import Usage

GENERATE_SECONDS = 120
MIN_PROMPT_WORDS = 256
_NO_ANSWER = (aiohttp.ClientError, TimeoutError)
_TOOL = {"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}


@dataclass(frozen=True)
class WorkerCheck:
    url: str
    config: Config
    connections: Connections
    tokenizers: Tokenizers

    async def run(self) -> tuple[ModelCard | None, list[Finding]]:
        try:
            await self.connections.probe(f"{self.url}/health")
            card = parse_card(await self.connections.probe(f"{self.url}/v1/models"))
        except _NO_ANSWER as error:
            unauthorized = isinstance(error, aiohttp.ClientResponseError) and error.status == 401
            hint = "; set worker_key to its --api-key" if unauthorized else ""
            return None, [failed(describe_failure(error) + hint)]
        except ValueError as error:
            return None, [failed(f"/v1/models is not a list of models: {error}")]
        scrape = await fetch_scrape(self.connections, self.url) or Scrape()
        version = await fetch_version(self.connections, self.url) or Version()
        findings = [ok(f"serves {card.name}"), _version(version)]
        findings += [await self._counting(card), _metrics(scrape)]
        try:
            findings += [await self._caching(card, scrape), await self._tools(card)]
        except _NO_ANSWER as error:
            findings.append(failed(f"does not generate: {describe_failure(error)}"))
        except ValueError as error:
            findings.append(failed(f"its reply is not a chat completion: {error}"))
        return card, [*findings, await self._events()]

    async def _counting(self, card: ModelCard) -> Finding:
        own = self.config.for_model(card.name)
        try:
            tokenizer = await self.tokenizers.load(own.tokenizer or card.root, own)
        except TokenizerError as error:
            problem = f"{str(error).rstrip('.')}; set tokenizer"
            if (await check_parity(None, self.connections, self.url)).answered:
                return warning(f"{problem}, or the workers do the counting, which is slower")
            return failed(problem)
        parity = await check_parity(tokenizer, self.connections, self.url)
        if parity.equal:
            return ok(parity.detail)
        if not parity.answered:
            return warning(f"the count is unverified: {parity.detail}")
        return warning(
            f"{parity.detail}; set tokenizer, chat_template and chat_template_kwargs to match "
            "it, or the workers do the counting, which is slower"
        )

    async def _caching(self, card: ModelCard, scrape: Scrape) -> Finding:
        words = max(MIN_PROMPT_WORDS, 2 * scrape.capacity.block_tokens)  # only whole blocks hit
        text = " a" * min(words, card.window // 2 if card.window else words)
        await self._generate(card, text)
        usage = await self._generate(card, text)
        cached = usage.cached_tokens
        if cached:
            return ok(f"a repeated prompt had {cached} of its {usage.prompt_tokens} tokens cached")
        if cached == 0 or scrape.capacity.cache_tokens == 0:
            return failed("a repeated prompt is not cached; give it --enable-prefix-caching")
        return warning("does not confirm cache hits; give it --enable-prompt-tokens-details")

    async def _tools(self, card: ModelCard) -> Finding:
        try:
            await self._generate(card, "Hello", tools=[_TOOL])
        except aiohttp.ClientResponseError as error:
            if error.status != 400:
                raise
            return warning("refuses tools; give it --enable-auto-tool-choice --tool-call-parser")
        return ok("takes tools")

    async def _events(self) -> Finding:
        if not self.config.kv_events.enabled:
            return ok("KV events are turned off in the config")
        with suppress(*_NO_ANSWER):
            if any(await find_sources(self.url, self.config.kv_events, self.connections)):
                return ok("has a source of KV events")
        return warning("no KV events in reach, so its cache is estimated; see --kv-events-config")

    async def _generate(self, card: ModelCard, text: str, **fields: object) -> Usage:
        messages = [{"role": "user", "content": text}]
        body = {"model": card.name, "messages": messages, "max_tokens": 1, **fields}
        # Each data-parallel rank has a cache of its own.
        url, headers = f"{self.url}/v1/chat/completions", {"X-data-parallel-rank": "0"}
        async with (
            asyncio.timeout(GENERATE_SECONDS),
            await self.connections.send(url, msgspec.json.encode(body), headers) as reply,
        ):
            reply.raise_for_status()
            if usage := CHAT.parse_event(await reply.read()).usage:
                return usage
        raise ValueError("it has no usage")


def _version(version: Version) -> Finding:
    if version.warning:
        return warning(version.warning)
    lacks = f", which lacks {'; '.join(version.lacks)}" if version.lacks else ""
    return ok(f"runs vLLM {version.text}{lacks}")


def _metrics(scrape: Scrape) -> Finding:
    if scrape.load is None or scrape.capacity.cache_tokens is None:
        return warning("/metrics lacks its load or cache size; leave out --disable-log-stats")
    return ok(f"reports its load, and a cache of {scrape.capacity.cache_tokens} tokens")
