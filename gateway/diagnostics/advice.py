"""Advice names a problem in the traffic, and the setting that addresses it."""

from collections.abc import Iterator
from dataclasses import dataclass

from budget.serving import MANY_TOOLS
from gateway.config import ModelConfig
from gateway.diagnostics.causes.diagnosis import Cause
from gateway.diagnostics.causes.fingerprint import RequestPart
from gateway.diagnostics.findings import Findings

_MIN_MISS_SHARE = 0.03  # of the prompt tokens
_LARGE_TOOL = 0.4  # of the input
_OFTEN = 0.1  # of the requests
_MOSTLY = 0.5
_RESERVE_REPLIES = 0.02

_LARGE_RESULTS = (
    "Have it return less, or set a quota, so that its older results become short records.",
    "context_budget.pools.tool_results",
)
_LARGE_SCHEMA = (
    "Most of that is its schema: describe it in fewer words.",
    "context_budget.tool_descriptions",
)
_REPAIRS = {
    RequestPart.TOOL_ORDER: ("Have the gateway sort them.", "repairs.sort_tools: true"),
    RequestPart.SYSTEM: (
        "If it is a clock or a counter, move the line to the end, or drop it.",
        "repairs.move_system_lines: [PATTERN]",
    ),
    RequestPart.TOOL: (
        "Have it send the same tools on every turn, and let the gateway choose among them.",
        "context_budget.tool_groups",
    ),
    RequestPart.MESSAGE: (
        "If it trims its own history, have it send all of it, and let the gateway cut in steps.",
        "context_budget.mode: trim",
    ),
    RequestPart.DOCUMENTS: (
        "The template puts them before the history: send passages in the newest message, tagged.",
        "context_budget.retrieval_tags",
    ),
    RequestPart.OPTIONS: (
        "The template writes them early in the prompt: keep them fixed in a conversation.",
        "chat_template_kwargs",
    ),
}


@dataclass(frozen=True, slots=True)
class Advice:
    topic: str
    text: str
    setting: str


def advise(stats: Findings, config: ModelConfig) -> list[Advice]:
    rules = (_client_changes, _misses, _tools, _pools, _documents, _reserve)
    return [advice for rule in rules for advice in rule(stats, config)]


def _client_changes(stats: Findings, _: ModelConfig) -> Iterator[Advice]:
    for part, (remedy, setting) in _REPAIRS.items():
        changes = {c.where: lost for c, lost in stats.changes.most_common() if c.part is part}
        share = _share(sum(changes.values()), stats.totals["served_tokens"])
        if share >= _MIN_MISS_SHARE:
            cost = f"which leaves {share:.0%} of prompt tokens uncached"
            text = f"A client keeps changing {next(iter(changes))}, {cost}. {remedy}"
            yield Advice(f"changed_{part}", text, setting)


def _misses(stats: Findings, config: ModelConfig) -> Iterator[Advice]:
    remedies = {
        Cause.EVICTION: (
            "The caches are too small for the live conversations: {} of prompt tokens had been "
            "evicted. Add workers, give them more KV cache, or keep the prompts shorter.",
            "context_budget.window",
        ),
        Cause.TEMPLATE_REWRITE: (
            "The chat template rewrites earlier turns, as when it drops old reasoning, which "
            "leaves {} of prompt tokens uncached. Many templates have a switch for that.",
            "chat_template_kwargs",
        ),
    }
    if config.routing.policy != "warm":
        remedies[Cause.ROUTED_ELSEWHERE] = (
            "Another worker held {} of the prompt tokens. Route by what is cached.",
            "routing.policy: warm",
        )
    for cause, (text, setting) in remedies.items():
        share = _share(stats.causes[cause], stats.totals["served_tokens"])
        if share >= _MIN_MISS_SHARE:
            yield Advice(cause.value, text.format(f"{share:.0%}"), setting)


def _tools(stats: Findings, _: ModelConfig) -> Iterator[Advice]:
    totals = stats.totals
    schemas, results = stats.schema_tokens, stats.result_tokens
    for name, tokens in (schemas + results).most_common(2):
        if (share := _share(tokens, totals["sampled_tokens"])) >= _LARGE_TOOL:
            remedy, setting = _LARGE_SCHEMA if schemas[name] > results[name] else _LARGE_RESULTS
            text = f"The tool “{name}” takes {share:.0%} of the input. {remedy}"
            yield Advice("large_tool", text, setting)
    if _share(totals["many_tools"], totals["samples"]) >= _OFTEN:
        text = (
            f"Requests offer up to {stats.most_tools} tools. Past {MANY_TOOLS}, models tend "
            "to choose worse. Group them, so that a conversation gets only those that it needs."
        )
        yield Advice("many_tools", text, "context_budget.tool_groups")


def _pools(stats: Findings, config: ModelConfig) -> Iterator[Advice]:
    remedy = "Raise the quota"
    if not config.context_budget.borrow:
        remedy += ", or set `borrow` to let it use what the other pools leave"
    for pool, requests in stats.at_quota.items():
        if (share := _share(requests, stats.totals["samples"])) > _MOSTLY:
            text = f"The pool {pool} is at its quota in {share:.0%} of requests. {remedy}."
            yield Advice("full_pool", text, f"context_budget.pools.{pool}")


def _documents(stats: Findings, _: ModelConfig) -> Iterator[Advice]:
    if _share(stats.totals["large_documents"], stats.totals["samples"]) >= _OFTEN:
        text = (
            f"A document of about {round(stats.largest_document_tokens, -3):,} tokens is "
            "forwarded whole. Mark it as retrieved text, and have the gateway send only the "
            "passages that match the question."
        )
        yield Advice("large_document", text, "context_budget.search_documents: true")


def _reserve(stats: Findings, _: ModelConfig) -> Iterator[Advice]:
    totals = stats.totals
    if (share := _share(totals["at_reserve"], totals["replies"])) >= _RESERVE_REPLIES:
        text = (
            f"{share:.0%} of replies take the whole output reserve, so after a full prompt they "
            "are cut short. Raise it."
        )
        yield Advice("small_reserve", text, "context_budget.reserve_output")


def _share(part: int, whole: int) -> float:
    return min(1, part / whole) if whole else 0
