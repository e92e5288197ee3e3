"""Cheaper budgets start to cut sooner. They are sized by the prompts that are forwarded today."""

from collections.abc import Iterator, Sequence

import yaml

from gateway.offline.setups import Setup

_SHARES = (3 / 4, 1 / 2, 1 / 3)
"""Cutting starts at these shares of a long prompt."""
_LONG_PROMPT_RANK = 0.9
_LEAST_TRIGGER_PERCENT = 10


def cheaper_setups(present: Setup, prompt_tokens: Sequence[int]) -> Iterator[Setup]:
    """Lower `trigger`, which refuses nothing more, and the window only where that is too little."""
    long_prompt = sorted(prompt_tokens)[int(_LONG_PROMPT_RANK * len(prompt_tokens))]
    fitter = present.context.fitter
    for share in _SHARES:
        tokens = max(1, int(float(f"{share * long_prompt:.2g}")))
        settings = present.config.context_budget.model_dump(mode="json", exclude_unset=True)
        settings.pop("mode", None)
        percent, budget = min(100, 100 * tokens // fitter.budget), fitter.budget
        if percent < _LEAST_TRIGGER_PERCENT:
            percent, budget = _LEAST_TRIGGER_PERCENT, tokens * 100 // _LEAST_TRIGGER_PERCENT
            reserve = fitter.reserve_tokens
            settings |= {"window": budget + reserve, "reserve_output": reserve}
        settings |= {"mode": "trim", "trigger": f"{percent}%"}
        yield present.with_budget(f"Cuts start at {budget * percent // 100:,} tokens", settings)


def budget_yaml(setup: Setup) -> str:
    """Return the section that replaces `context_budget` in the config file."""
    budget = setup.config.context_budget
    settings = budget.model_dump(mode="json", exclude_unset=True)
    section = {"context_budget": settings | {"trigger": f"{budget.trigger:.0%}"}}
    nested = {"models": {setup.model_entry: section}} if setup.model_entry else section
    return yaml.safe_dump(nested, sort_keys=False).rstrip()
