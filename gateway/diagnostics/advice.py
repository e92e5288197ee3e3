"""Advice names a problem in the traffic, and the setting that addresses it, if there is one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from math import ceil, inf
from typing import Any, NamedTuple

import yaml

from budget.serving import MANY_TOOLS, Mode
from gateway.config import ModelConfig
from gateway.diagnostics.causes.changes import Change, RequestPart
from gateway.diagnostics.causes.diagnosis import Cause
from gateway.diagnostics.findings import Findings

_MIN_MISS_SHARE = 0.03  # of the prompt tokens
_LARGE_TOOL = 0.4  # of the input
_OFTEN = 0.1  # of the requests
_MOSTLY = 0.5
_RESERVE_REPLIES = 0.02
_ROUND_TOKENS = 1024

_CLIENT_REMEDIES = {
    RequestPart.TOOL_ORDER: "Have it send them in one order.",
    RequestPart.TOOL: "Have it send the same tools, with the same text, on every turn.",
    RequestPart.SYSTEM: "Have it keep that fixed, and put what changes in the newest message.",
    RequestPart.TASK: "Have it keep that fixed, and put what changes in the newest message.",
    RequestPart.ATTACHMENT: (
        "It moves the text to each newest question, where no cache can serve it. Have it leave "
        "the text where it first sent it, or put it in the system prompt."
    ),
    RequestPart.HISTORY: (
        "Have it send its whole history unchanged, and let the gateway cut it in steps."
    ),
    RequestPart.MESSAGE: "Have it leave each message as it first sent it, and only append.",
    RequestPart.DOCUMENTS: (
        "The template puts them before the history. Have it send passages in the newest message."
    ),
    RequestPart.OPTIONS: (
        "The template writes them early in the prompt. Have it keep them fixed in a conversation."
    ),
}
_LINE_REPAIRS = {RequestPart.SYSTEM: "move_system_lines", RequestPart.TASK: "move_task_lines"}


@dataclass(frozen=True, slots=True)
class Advice:
    topic: str
    text: str
    setting: str
    """The setting is YAML for the config file. It is empty if none would help."""


class Overrides(NamedTuple):
    """The config has sections for this model and these tenants' budgets, which beat the top's."""

    model: str | None = None
    tenants: Collection[str] = ()


NO_OVERRIDES = Overrides()


class _Remedy(NamedTuple):
    topic: str
    text: str
    key: str = ""
    value: Any = None
    tenant: str = ""


def advise(
    stats: Findings, config: ModelConfig, overrides: Overrides = NO_OVERRIDES
) -> list[Advice]:
    rules = (_client_changes, _misses, _tools, _pools, _documents, _reserve)
    remedies = (remedy for rule in rules for remedy in rule(stats, config))
    return [Advice(r.topic, r.text, _setting(r, config, overrides)) for r in remedies]


def _setting(remedy: _Remedy, config: ModelConfig, overrides: Overrides) -> str:
    """Write a remedy's setting where it takes effect, unless it is in force already."""
    if not remedy.key or remedy.value is None:
        return ""
    path, value = remedy.key.split("."), remedy.value
    if remedy.tenant in overrides.tenants:
        path = ["tenants", remedy.tenant, *path]
    else:
        in_force = config.model_dump(mode="json")
        for key in path:
            in_force = in_force[key]
        if in_force == value:
            return ""
        path = ["models", overrides.model, *path] if overrides.model else path
    for key in reversed(path):
        value = {key: value}
    return yaml.safe_dump(value, width=inf, sort_keys=False).rstrip()


def _client_changes(stats: Findings, config: ModelConfig) -> Iterator[_Remedy]:
    for part in filter(stats.is_ongoing, RequestPart):
        changes = {c: lost for c, lost in stats.changes.most_common() if c.part is part}
        share = _share(sum(changes.values()), stats.totals["served_tokens"])
        if share >= _MIN_MISS_SHARE:
            change = next(iter(changes))
            remedy, key, value = _repair(change, config)
            cost = f"which leaves {share:.0%} of prompt tokens uncached"
            text = f"A client keeps changing {change.where}, {cost}. {remedy}"
            yield _Remedy(f"changed_{part}", text, key, value)


def _repair(change: Change, config: ModelConfig) -> tuple[str, str, Any]:
    """Return what to do about a change, with the key and value that do it."""
    if change.part is RequestPart.TOOL_ORDER and not config.repairs.sort_tools:
        return "Have the gateway sort them.", "repairs.sort_tools", True
    if change.patterns:
        key = _LINE_REPAIRS[change.part]
        in_force = [pattern.pattern for pattern in getattr(config.repairs, key)]
        if new := [pattern for pattern in change.patterns if pattern not in in_force]:
            remedy = "It looks like a clock or an id. Have the gateway move it to the prompt's end."
            return remedy, f"repairs.{key}", in_force + new
    if change.is_stamp and not change.patterns:
        remedy = (
            "It looks like a clock or an id. Have the client put it in the newest message, or "
            f"write a pattern for it in `repairs.{_LINE_REPAIRS[change.part]}`."
        )
        return remedy, "", None
    if change.part is RequestPart.HISTORY:
        return _CLIENT_REMEDIES[change.part], "context_budget.mode", Mode.TRIM.value
    return _CLIENT_REMEDIES[change.part], "", None


def _misses(stats: Findings, config: ModelConfig) -> Iterator[_Remedy]:
    remedies = [
        _Remedy(
            Cause.EVICTION.value,
            "The caches are too small for the live conversations: {} of prompt tokens had been "
            "evicted. Add workers, give them more KV cache, or keep the prompts shorter.",
            *_shorter_prompts(stats, config),
        ),
        _Remedy(
            Cause.TEMPLATE_REWRITE.value,
            "The chat template rewrites earlier turns, as when it drops old reasoning, which "
            "leaves {} of prompt tokens uncached. Many templates have a switch for that, which "
            "the workers take in --default-chat-template-kwargs.",
        ),
    ]
    if config.routing.policy != "warm":
        text = "Another worker held {} of the prompt tokens. Route by what is cached."
        remedies.append(_Remedy(Cause.ROUTED_ELSEWHERE.value, text, "routing.policy", "warm"))
    for remedy in remedies:
        cause = Cause(remedy.topic)
        share = _share(stats.causes[cause], stats.totals["served_tokens"])
        if share >= _MIN_MISS_SHARE and stats.is_ongoing(cause):
            yield remedy._replace(text=remedy.text.format(f"{share:.0%}"))


def _shorter_prompts(stats: Findings, config: ModelConfig) -> tuple[str, Any]:
    """Cutting only what was evicted loses least, so a smaller window comes second."""
    if not config.context_budget.trim_on_miss:
        return "context_budget.trim_on_miss", _if_trimming(config, value=True)
    return "context_budget.window", _if_trimming(config, _window_for_mean_prompt(stats, config))


def _window_for_mean_prompt(stats: Findings, config: ModelConfig) -> int | None:
    """Return a window that cuts the longer prompts, if the present one does not."""
    mean_tokens = stats.totals["served_tokens"] // (stats.totals["replies"] or 1)
    reserve_tokens = config.context_budget.reserve_output or mean_tokens // 7
    window = _round_up(mean_tokens + reserve_tokens)
    return window if window < stats.window else None


def _tools(stats: Findings, config: ModelConfig) -> Iterator[_Remedy]:
    totals, budget = stats.totals, config.context_budget
    schemas, results = stats.schema_tokens, stats.result_tokens
    for name, tokens in (schemas + results).most_common(2):
        if (share := _share(tokens, totals["sampled_tokens"])) < _LARGE_TOOL:
            continue
        text = f"The tool “{name}” takes {share:.0%} of the input. "
        if schemas[name] > results[name]:
            text += "Most of that is its schema: describe it in fewer words."
            shorter = {**budget.tool_descriptions, name: "What it does, in a sentence."}
            value = None if name in budget.tool_descriptions else _if_trimming(config, shorter)
            yield _Remedy("large_tool", text, "context_budget.tool_descriptions", value)
        elif budget.pools.tool_results or budget.mode is not Mode.TRIM:
            yield _Remedy("large_tool", text + "Have it return less.")
        else:
            text += "Have it return less, or set a quota, so that older results become records."
            quota = _round_up(results.total() // (2 * totals["samples"] or 1))
            yield _Remedy("large_tool", text, "context_budget.pools.tool_results", quota)
    if _share(totals["many_tools"], totals["samples"]) >= _OFTEN:
        text = (
            f"Requests offer up to {stats.most_tools} tools. Past {MANY_TOOLS}, models tend "
            "to choose worse. Group them, so that a conversation gets only those that it needs."
        )
        example = {"GROUP": {"tools": ["TOOL"], "keywords": ["WORD"]}}
        value = None if budget.tool_groups else _if_trimming(config, example)
        yield _Remedy("many_tools", text, "context_budget.tool_groups", value)


def _pools(stats: Findings, config: ModelConfig) -> Iterator[_Remedy]:
    remedy = "Raise the quota"
    if not config.context_budget.borrow:
        remedy += ", or set `borrow` to let it use what the other pools leave"
    for pool, requests in stats.at_quota.items():
        if (share := _share(requests, stats.totals["samples"])) > _MOSTLY:
            text = f"The pool {pool} is at its quota in {share:.0%} of requests. {remedy}."
            quota = stats.quotas[pool]
            key = f"context_budget.pools.{pool}"
            yield _Remedy("full_pool", text, key, 2 * quota.tokens, quota.tenant)


def _documents(stats: Findings, config: ModelConfig) -> Iterator[_Remedy]:
    if _share(stats.totals["large_documents"], stats.totals["samples"]) >= _OFTEN:
        text = (
            f"A document of about {round(stats.largest_document_tokens, -3):,} tokens is "
            "forwarded whole. Mark it as retrieved text, so that the gateway can send only the "
            "passages that match the question."
        )
        value = _if_trimming(config, value=True)
        yield _Remedy("large_document", text, "context_budget.search_documents", value)


def _reserve(stats: Findings, _: ModelConfig) -> Iterator[_Remedy]:
    share, reserve = _share(stats.totals["at_reserve"], stats.totals["replies"]), stats.reserve
    if reserve and share >= _RESERVE_REPLIES:
        text = (
            f"{share:.0%} of replies take the whole output reserve, so after a full prompt they "
            "are cut short. Raise it."
        )
        tokens = min(2 * reserve.tokens or _ROUND_TOKENS, reserve.window // 2)
        value = tokens if tokens > reserve.tokens else None
        yield _Remedy("small_reserve", text, "context_budget.reserve_output", value, reserve.tenant)


def _if_trimming(config: ModelConfig, value: Any) -> Any:
    """In any other mode, a setting that shortens prompts does nothing, or refuses them."""
    return value if config.context_budget.mode is Mode.TRIM else None


def _round_up(tokens: int) -> int:
    return _ROUND_TOKENS * max(1, ceil(tokens / _ROUND_TOKENS))


def _share(part: int, whole: int) -> float:
    return min(1, part / whole) if whole else 0
