"""The part of `/status` that compares the sides of each weighted alias."""

from collections import Counter
from functools import partial
from typing import Any

from gateway.config import Config
from gateway.dashboard.totals import Totals, ratio
from gateway.dashboard.window import Ending, ending


def alias_status(config: Config, totals: Totals) -> dict[str, dict[str, dict[str, Any]]]:
    """Return each side's figures since its alias's weights last changed."""
    return {
        alias: {
            side: {"weight_share": ratio(weight, sum(weights.values()))}
            | _side(side, alias, totals)
            for side, weight in weights.items()
        }
        for alias, weights in config.weighted_aliases.items()
    }


def _side(side: str, alias: str, totals: Totals) -> dict[str, Any]:
    total = partial(totals.sum, side, alias=alias)
    marked = partial(total, "side_marked_requests_total")
    tokens = partial(total, "side_tokens_total")
    endings: Counter[Ending] = Counter()
    for status, count in totals.by(side, "side_requests_total", "status", alias=alias).items():
        endings[ending(int(status), reply_began=True)] += count
    requests, replies = endings.total(), total("side_first_token_seconds_count")
    cost = total("side_cost_total")
    return {
        "requests": requests,
        "failed_share": ratio(endings[Ending.FAILED], requests),
        "refused_share": ratio(endings[Ending.REFUSED], requests),
        "fell_back_share": ratio(marked(mark="fell_back"), requests),
        "mean_first_token_seconds": totals.mean(side, "side_first_token_seconds", alias=alias),
        "hit_rate": ratio(tokens(kind="cached"), tokens(kind="prompt")),
        "cut_share": ratio(marked(mark="cut"), replies),
        "hit_limit_share": ratio(marked(mark="hit_limit"), replies),
        "cost_per_1000_replies": ratio(1000 * cost, replies) if cost else None,
    }
