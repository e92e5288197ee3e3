"""A setup is a model as the gateway would prepare it from a config, with no worker to ask."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from budget.serving import BudgetConfig, ChatRequest, ChatTokenizer, Fitter, Memo
from gateway.base.errors import UsageError
from gateway.base.printing import printable
from gateway.config import ModelConfig
from gateway.config.file import load_model_settings
from gateway.models.tokenizers import load_tokenizer, tokenizer_key
from gateway.request.body import Body, parse_body
from gateway.request.context import RequestContext

_NOT_SIMULATED = ("summaries", "trim_on_miss")


@dataclass(frozen=True)
class Setup:
    name: str
    config: ModelConfig
    context: RequestContext
    model_entry: str | None = None
    """The config comes from this entry of the file's `models`."""

    def with_budget(self, name: str, settings: dict[str, Any]) -> "Setup":
        """Return a setup whose `context_budget` is `settings`, which cannot widen the window."""
        budget = BudgetConfig.model_validate(settings)
        fitter = Fitter(budget, self.context.fitter.window, self.context.fitter.memo)
        return replace(
            self,
            name=name,
            config=self.config.model_copy(update={"context_budget": budget}),
            context=replace(self.context, fitter=fitter, mode=budget.mode),
        )


def load_setups(paths: list[Path], source: str, window: int | None) -> list[Setup]:
    """One for each config file, or one with the defaults. Every file is checked first."""
    configs = [(printable(str(path)), *_for_model(path, source)) for path in paths]
    tokenizers: dict[str, ChatTokenizer] = {}
    setups, memo = [], Memo()
    for name, config, entry in configs or [("defaults", ModelConfig(), None)]:
        key = tokenizer_key(source, config)
        if key not in tokenizers:
            tokenizers[key] = load_tokenizer(source, config, memo=memo)
        budget, tokenizer = config.context_budget, tokenizers[key]
        # `--window` stands for the workers' max_model_len, which a config can only lower.
        if not (most := window or budget.window or tokenizer.window):
            raise UsageError(f"the files of {source} state no window: give --window")
        try:
            fitter = Fitter(budget, most, memo)
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None
        context = RequestContext(tokenizer, fitter, budget.mode, repairs=config.repairs)
        setups.append(Setup(name, config, context, entry))
    return setups


def not_simulated(setups: list[Setup]) -> str:
    """Return a sentence for a caption, if a setting is on that only a running gateway applies."""
    budgets = [setup.config.context_budget for setup in setups]
    keys = [key for key in _NOT_SIMULATED if any(getattr(budget, key) for budget in budgets)]
    return f" The simulation leaves out {' and '.join(keys)}." if keys else ""


def body_of(request: ChatRequest) -> Body:
    fields = {key: value for key, value in request.items() if key != "model"}
    return parse_body(msgspec.json.encode(fields))


def _for_model(path: Path, source: str) -> tuple[ModelConfig, str | None]:
    """The `models` entry that has this name or this tokenizer applies."""
    config = load_model_settings(path)
    names = (name for name, own in config.models.items() if own.tokenizer == source)
    name = next(names, source)
    return config.for_model(name), name if name in config.models else None
