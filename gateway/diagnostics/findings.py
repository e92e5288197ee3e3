"""Findings are the statistics behind the advice, which are too detailed to be metrics."""

from collections import Counter
from random import Random
from typing import Any, Literal, NamedTuple, TypeVar

from budget import Pool, PoolUse
from budget.serving import (
    ALWAYS_SEARCHED_TOKENS,
    MANY_TOOLS,
    ChatRequest,
    system_message_count,
    text_of,
    tool_name,
)
from gateway.diagnostics.causes.changes import Change, RequestPart
from gateway.diagnostics.causes.diagnosis import Cause, Diagnosis
from gateway.diagnostics.causes.fingerprint import encoded
from gateway.diagnostics.messages import MAX_NAME_CHARS, result_tools, text_length
from gateway.request.prepared import Count

K = TypeVar("K")

_NEAR_QUOTA = 0.95  # a pool that is being cut stays a little under its quota
_MAX_KEYS = 256
# Reading a whole prompt takes longer than all the rest, so after the first few it is sampled.
# Those are 32 short prompts, or fewer long ones with as much to show.
_FIRST_MESSAGES, _LEAST_MESSAGES, _READ_SHARE = 1024, 32, 1 / 32
# A problem is over once it has stayed away for this many replies, and this many of its usual gaps.
_QUIET_REPLIES, _QUIET_GAPS = 20, 10


_OfReplies = Literal["replies", "served_tokens", "at_reserve"]
_OfSamples = Literal["samples", "sampled_tokens", "many_tools", "large_documents"]


class Limit(NamedTuple):
    """A limit of this many tokens was in force for this tenant, with a window of that many."""

    tenant: str
    tokens: int
    window: int = 0


class Findings:
    """The sums cover one model's requests, and halve at `memory` replies, so advice fades."""

    def __init__(self, memory: int | None = None) -> None:
        self._memory = memory
        self._rng = Random(0)
        self.clear()

    def clear(self) -> None:
        self._replies = self._read_messages = 0
        self._occurrences: dict[Cause | RequestPart, tuple[int, int]] = {}
        """Each problem has the number of replies that showed it, and the last one's number."""
        self.window = 0
        self.reserve: Limit | None = None
        self.quotas: dict[Pool, Limit] = {}
        self.totals: Counter[_OfReplies | _OfSamples] = Counter()
        self.causes: Counter[Cause] = Counter()
        self.changes: Counter[Change] = Counter()
        """Uncached tokens are counted by change. Each change of a request counts them all."""
        self.at_quota: Counter[Pool] = Counter()
        self.schema_tokens: Counter[str] = Counter()
        self.result_tokens: Counter[str] = Counter()
        self.most_tools = self.largest_document_tokens = 0

    def add_reply(self, count: Count, diagnosis: Diagnosis, at_reserve: bool, tenant: str) -> None:
        totals = self.totals
        totals["replies"] += 1
        totals["served_tokens"] += count.prompt_tokens
        self._replies += 1
        self.window = count.budget_tokens + count.reserve_tokens
        if at_reserve:
            totals["at_reserve"] += 1
            self.reserve = Limit(tenant, count.reserve_tokens, self.window)
        for cause, tokens in diagnosis.causes.items():
            if tokens:
                self.causes[cause] += tokens
                self._occurred(cause)
        for change in diagnosis.changes:
            _add(self.changes, change, diagnosis.causes[Cause.CLIENT_CHANGE])
            self._occurred(change.part)
        if totals["replies"] == self._memory:
            by_tool = (self.schema_tokens, self.result_tokens)
            for sums in (totals, self.causes, self.changes, self.at_quota, *by_tool):
                _halve(sums)

    def is_ongoing(self, problem: Cause | RequestPart) -> bool:
        """Whether a problem still occurs. Without `memory`, all the traffic counts alike."""
        times, last = self._occurrences.get(problem, (0, 0))
        quiet = self._replies - last
        return not self._memory or quiet < _QUIET_REPLIES or quiet * times < _QUIET_GAPS * last

    def _occurred(self, problem: Cause | RequestPart) -> None:
        times, _ = self._occurrences.get(problem, (0, 0))
        self._occurrences[problem] = times + 1, self._replies

    def wants_prompt(self) -> bool:
        return self._read_messages < _FIRST_MESSAGES or self._rng.random() < _READ_SHARE

    def add_prompt(
        self, forwarded: ChatRequest, pools: dict[Pool, PoolUse], tenant: str = ""
    ) -> None:
        """Add a sampled prompt. Its parts' tokens are estimated from their lengths."""
        totals, tools = self.totals, forwarded.get("tools") or []
        totals["samples"] += 1
        totals["sampled_tokens"] += sum(use.tokens for use in pools.values())
        for pool, use in pools.items():
            if use.quota and use.tokens >= _NEAR_QUOTA * use.quota:
                self.at_quota[pool] += 1
                self.quotas[pool] = Limit(tenant, use.quota)
        if len(tools) > MANY_TOOLS:
            totals["many_tools"] += 1
            self.most_tools = max(self.most_tools, len(tools))
        messages = forwarded["messages"]
        self._read_messages += max(len(messages), _LEAST_MESSAGES)
        start = system_message_count(messages)
        system, rest = messages[:start], messages[start:]
        fixed_tokens = pools[Pool.SYSTEM_SCHEMA].tokens
        schemas = list(map(len, encoded(tools)))
        instructions = [len(text_of(message)) for message in system]
        fixed_chars = sum(schemas) + sum(instructions) or 1
        for tool, chars in zip(tools, schemas, strict=True):
            name = tool_name(tool)[:MAX_NAME_CHARS]
            _add(self.schema_tokens, name, fixed_tokens * chars // fixed_chars)
        rest_tokens = sum(use.tokens for use in pools.values()) - fixed_tokens
        largest = max(
            fixed_tokens * max(instructions, default=0) // fixed_chars,
            self._add_conversation(rest, forwarded, rest_tokens),
        )
        if largest > ALWAYS_SEARCHED_TOKENS:
            totals["large_documents"] += 1
            self.largest_document_tokens = max(self.largest_document_tokens, largest)

    def _add_conversation(
        self, messages: list[ChatRequest], forwarded: ChatRequest, tokens: int
    ) -> int:
        """Add each tool's result tokens, and return the tokens of the largest document."""
        sizes = list(map(text_length, messages))
        documents = list(map(len, encoded(forwarded.get("documents") or [])))
        chars = sum(sizes) + sum(documents) or 1
        for index, name in result_tools(messages).items():
            _add(self.result_tokens, name, tokens * sizes[index] // chars)
        documents += (n for n, m in zip(sizes, messages, strict=True) if m["role"] != "assistant")
        return tokens * max(documents, default=0) // chars


def _add(sums: "Counter[K]", key: K, tokens: int) -> None:
    """Add to a sum. Clients choose the keys, so the smaller half goes when there are too many."""
    sums[key] += tokens
    if len(sums) > _MAX_KEYS:
        for small, _ in sums.most_common()[_MAX_KEYS // 2 :]:
            del sums[small]


def _halve(sums: "Counter[Any]") -> None:
    for key, value in list(sums.items()):
        sums[key] = value // 2
        if not sums[key]:
            del sums[key]
