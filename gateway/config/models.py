"""The settings of a model, at the config file's top level or under `models`."""

import re
from typing import Annotated, Any

from pydantic import Field, FilePath, PositiveInt

from budget.serving import BudgetConfig
from gateway.config.section import Name, Section
from router import RoutingConfig, SplitMode

Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Prices(Section):
    """These are the prices of a million tokens, in any one currency."""

    input: Price = 0
    """Prompt tokens that a worker computes."""
    cached_input: Price = 0
    """Prompt tokens that a worker finds in its cache."""
    output: Price = 0
    """Generated tokens."""


class RepairsConfig(Section):
    """Repairs are edits that keep a client's prefix the same from one request to the next.

    A pattern with a group named `only` drops or moves just that group's text, not the whole line.
    """

    sort_tools: bool = False
    """Puts the tools in the order of their names."""
    drop_system_lines: tuple[re.Pattern[str], ...] = ()
    """Regular expressions. A line of the system prompt that has a match is removed."""
    move_system_lines: tuple[re.Pattern[str], ...] = ()
    """Regular expressions. A matching line of the system prompt moves to the last message's end."""
    move_task_lines: tuple[re.Pattern[str], ...] = ()
    """The same, for the lines of the messages between the system prompt and the first reply."""


class ModelConfig(Section):
    """These settings apply to every model at the top level, or to one model under `models`."""

    tokenizer: str | None = None
    """A hub name or a folder. The default is the `root` that the worker reports."""
    chat_template: FilePath | None = None
    """The file that the workers were given as `--chat-template`."""
    chat_template_kwargs: dict[str, Any] = {}
    """What the workers were given as `--default-chat-template-kwargs`."""
    media_tokens: PositiveInt = 1024
    """The tokens counted for one image, audio or video part."""
    context_budget: BudgetConfig = BudgetConfig()
    routing: RoutingConfig = RoutingConfig()
    split: SplitMode = "auto"
    """When a prefill worker computes the prompt, if the model has one. `auto` is when it pays."""
    repairs: RepairsConfig = RepairsConfig()
    prices: Prices = Prices()


class NamedModelConfig(ModelConfig):
    """These are the settings of one model under `models`."""

    fallback: list[Name] = []
    """The served models that take its requests, in this order, while it is down or overloaded."""
