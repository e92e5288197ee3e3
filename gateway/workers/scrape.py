"""Reads a worker's load and cache size from its Prometheus page."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from router import Capacity, Load

# The page has hundreds of histogram lines, and parsing them all would hold up the event loop.
_WANTED = re.compile(
    r"\n((?:process_start_time_seconds|vllm:(?:num_requests_running|num_requests_waiting"
    r"|kv_cache_usage_perc|gpu_cache_usage_perc|cache_config_info))[{ ].*)"
)


@dataclass(frozen=True)
class Scrape:
    """None is unknown."""

    capacity: Capacity = field(default_factory=Capacity)
    load: Load | None = None
    started_at: float | None = None
    processed_tokens: float | None = None


def parse_scrape(page: str) -> Scrape:
    """Raises ValueError if the page is not in Prometheus's text format."""
    series: dict[str, list[Sample]] = defaultdict(list)
    for family in text_string_to_metric_families("\n".join(_WANTED.findall("\n" + page))):
        for sample in family.samples:
            if math.isfinite(sample.value):
                series[sample.name.removeprefix("vllm:")].append(sample)
    started = series["process_start_time_seconds"]
    return Scrape(
        _capacity(series["cache_config_info"]), _load(series), started[0].value if started else None
    )


def _load(series: dict[str, list[Sample]]) -> Load | None:
    if not series["num_requests_running"]:
        return None
    usage = series["kv_cache_usage_perc"] or series["gpu_cache_usage_perc"]  # its older name
    return Load(
        running=int(sum(sample.value for sample in series["num_requests_running"])),
        waiting=int(sum(sample.value for sample in series["num_requests_waiting"])),
        kv_usage=fmean(sample.value for sample in usage) if usage else None,
    )


def _capacity(engines: list[Sample]) -> Capacity:
    if not engines:
        return Capacity()
    labels = engines[0].labels
    numbers = {key: int(value) for key, value in labels.items() if value.isdecimal()}
    block_tokens = numbers.get("block_size") or Capacity().block_tokens
    if labels.get("enable_prefix_caching") == "False":
        return Capacity(block_tokens, 0)
    tokens = numbers.get("kv_cache_size_tokens") or numbers.get("num_gpu_blocks", 0) * block_tokens
    return Capacity(block_tokens, tokens * len(engines) or None)
