"""A worker's `/metrics` page gives its load and the size of its KV cache."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import fmean

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from gateway.workers.connections import Connections
from router import Capacity, WorkerLoad

# The page has hundreds of histogram lines, and parsing them all would hold up the event loop.
_WANTED = re.compile(
    r"\n((?:process_start_time_seconds|vllm:(?:num_requests_(?:running|waiting)"
    r"|(?:kv|gpu)_cache_usage_perc|(?:cache|kv_offload)_config_info|engine_sleep_state"
    r"|inter_token_latency_seconds_(?:sum|count)|request_success_total(?=\{.*\"abort\")"
    r"|(?:prompt_tokens|generation_tokens|prefix_cache_queries)_total))"
    r"(?:\{.*\})?) +(\S+)"
)

_Series = defaultdict[str, list[Sample]]


@dataclass(frozen=True)
class Scrape:
    """A scrape holds the values from one read of `/metrics`. None means unknown."""

    capacity: Capacity = field(default_factory=Capacity)
    load: WorkerLoad | None = None
    started_at: float | None = None
    processed_tokens: int | None = None
    """The sum of prompt and generated tokens stops growing when a worker stalls."""
    asleep: bool = False
    aborts: int | None = None
    """Its engine has aborted this many requests. Those whose clients left are not among them."""
    decode_steps: int = 0
    decode_seconds: float = 0
    """Its requests have spent this long in that many steps, after their first tokens."""

    def token_seconds_since(self, before: "Scrape") -> float | None:
        """Return the mean time between a request's tokens, if there were any."""
        steps = self.decode_steps - before.decode_steps
        seconds = self.decode_seconds - before.decode_seconds
        return seconds / steps if steps > 0 and seconds > 0 else None


async def fetch_scrape(connections: Connections, url: str) -> Scrape | None:
    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        return parse_scrape((await connections.probe(f"{url}/metrics")).decode())
    return None


def parse_scrape(page: str) -> Scrape:
    """Raise ValueError if the page is not in Prometheus's text format."""
    series: _Series = defaultdict(list)
    engines: dict[int, _Series] = defaultdict(lambda: defaultdict(list))
    for text, value in _WANTED.findall("\n" + page):
        sample = _sample(text)._replace(value=float(value))
        if math.isfinite(sample.value):
            name, engine = sample.name.removeprefix("vllm:"), sample.labels.get("engine", "")
            series[name].append(sample)
            if engine.isdecimal():
                engines[int(engine)][name].append(sample)
    load, started = _load(series), series["process_start_time_seconds"]
    # `X-data-parallel-rank` is an index into this server's engines, not the `engine` label.
    ranks = tuple(filter(None, (_load(engines[number]) for number in sorted(engines))))
    return Scrape(
        capacity=_capacity(series, max(1, len(engines))),
        load=replace(load, ranks=ranks) if load and len(ranks) > 1 else load,
        started_at=started[0].value if started else None,
        processed_tokens=_total(series["prompt_tokens_total"] + series["generation_tokens_total"]),
        asleep=any(
            sample.labels.get("sleep_state") == "awake" and not sample.value
            for sample in series["engine_sleep_state"]
        ),
        aborts=_total(series["request_success_total"]),
        decode_steps=_total(series["inter_token_latency_seconds_count"]) or 0,
        decode_seconds=sum(sample.value for sample in series["inter_token_latency_seconds_sum"]),
    )


@lru_cache(4096)
def _sample(series: str) -> Sample:
    """Parse a series' name and labels. That is slow, and they are the same on every page."""
    (family,) = text_string_to_metric_families(f"{series} 0")
    return family.samples[0]


def _total(samples: list[Sample]) -> int | None:
    return int(sum(sample.value for sample in samples)) if samples else None


def _load(series: _Series) -> WorkerLoad | None:
    running = _total(series["num_requests_running"])
    if running is None:
        return None
    usage = series["kv_cache_usage_perc"] or series["gpu_cache_usage_perc"]  # its older name
    return WorkerLoad(
        running=running,
        waiting=_total(series["num_requests_waiting"]) or 0,
        kv_usage=fmean(sample.value for sample in usage) if usage else None,
        queried_tokens=_total(series["prefix_cache_queries_total"]),
    )


def _capacity(series: _Series, ranks: int) -> Capacity:
    engines = series["cache_config_info"]
    labels = engines[0].labels if engines else {}
    numbers = {key: int(value) for key, value in labels.items() if value.isdecimal()}
    block_tokens = numbers.get("block_size") or Capacity().block_tokens
    if labels.get("enable_prefix_caching") == "False":
        return Capacity(block_tokens, 0, ranks)
    # vLLM gives the size in tokens for one rank, but the blocks of all ranks together.
    blocks = numbers.get("num_gpu_blocks", 0) // ranks
    tokens = numbers.get("kv_cache_size_tokens") or blocks * block_tokens
    tiers = (s.labels.get("cpu_kv_cache_size_tokens", "") for s in series["kv_offload_config_info"])
    offload_tokens = max(map(int, filter(str.isdecimal, tiers)), default=0)
    return Capacity(block_tokens, tokens or None, ranks, offload_tokens)
