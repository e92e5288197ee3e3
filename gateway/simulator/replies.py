"""A simulated worker's replies and metrics have vLLM's format."""

import time
import uuid
from collections.abc import Iterator
from typing import Any

import msgspec
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)

from gateway.simulator.engine import EngineRequest, SimulatedEngine

WORD = " simulated"


class Reply:
    """Every token of a reply is the same word."""

    def __init__(self, run: EngineRequest, model: str, *, chat: bool, finish_reason: str) -> None:
        self._run, self._chat, self._finish_reason = run, chat, finish_reason
        self._id = f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex[:16]}"
        self._created, self._model = int(time.time()), model

    def whole(self) -> dict[str, Any]:
        text = WORD * self._run.output_tokens
        part = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
        choice = {"index": 0, **part, "logprobs": None, "finish_reason": self._finish_reason}
        return self._body("chat.completion", choices=[choice], usage=self._usage())

    def opening(self) -> bytes:
        return self._chunk({"delta": {"role": "assistant", "content": ""}}) if self._chat else b""

    def tokens(self, count: int, *, last: bool) -> bytes:
        text = WORD * count
        content: dict[str, Any] = {"delta": {"content": text}} if self._chat else {"text": text}
        return self._chunk(content, self._finish_reason if last else None)

    def closing(self, *, usage: bool) -> bytes:
        final = self._event(choices=[], usage=self._usage()) if usage else b""
        return final + b"data: [DONE]\n\n"

    def _chunk(self, content: dict[str, Any], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
        return self._event(choices=[choice])

    def _event(self, **fields: Any) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(self._body("chat.completion.chunk", **fields))

    def _body(self, chat_object: str, **fields: Any) -> dict[str, Any]:
        kind = chat_object if self._chat else "text_completion"
        fixed = {"id": self._id, "object": kind, "created": self._created, "model": self._model}
        return fixed | fields

    def _usage(self) -> dict[str, Any]:
        run = self._run
        return {
            "prompt_tokens": run.prompt_tokens,
            "total_tokens": run.prompt_tokens + run.output_tokens,
            "completion_tokens": run.output_tokens,
            "prompt_tokens_details": {"cached_tokens": run.cached_tokens},
        }


class EngineMetrics:
    def __init__(self, engine: SimulatedEngine, model: str) -> None:
        self._engine, self._model = engine, model
        self._started = time.time()

    def collect(self) -> Iterator[Metric]:
        engine, spec = self._engine, self._engine.spec
        load = engine.load(time.monotonic())
        labels = {"engine": "0", "model_name": self._model}
        cache = {
            "engine": "0",
            "block_size": str(spec.block_tokens),
            "num_gpu_blocks": str((spec.cache_tokens or spec.window) // spec.block_tokens),
            "enable_prefix_caching": str(spec.cache_tokens > 0),
        }
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        for kind, name, tags, value in (
            (gauge, "process_start_time_seconds", {}, self._started),
            (gauge, "vllm:cache_config_info", cache, 1),
            (gauge, "vllm:num_requests_running", labels, load.running),
            (gauge, "vllm:num_requests_waiting", labels, load.waiting),
            (gauge, "vllm:kv_cache_usage_perc", labels, load.kv_usage or 0),
            (counter, "vllm:prefix_cache_queries", labels, engine.prompt_tokens),
            (counter, "vllm:prefix_cache_hits", labels, engine.cached_tokens),
        ):
            family = kind(name, "Simulated.", labels=list(tags))
            family.add_metric(list(tags.values()), value)
            yield family
        gaps = SummaryMetricFamily(
            "vllm:inter_token_latency_seconds", "Simulated.", labels=list(labels)
        )
        gaps.add_metric(list(labels.values()), engine.decode_steps, engine.decode_seconds)
        yield gaps
