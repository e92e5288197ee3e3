"""The `context_budget` section of the config file sets a budget and how it is kept."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, field_validator


class Mode(StrEnum):
    """What happens to a request that is over the budget."""

    TRIM = "trim"
    REJECT = "reject"
    OBSERVE = "observe"
    OFF = "off"


CutName = Literal[
    "shrink_retrieval",
    "clear_tool_results",
    "compress_history",
    "ask_user",
    "archive_user_text",
    "refuse",
    "tiers",
]
DEFAULT_ORDER: tuple[CutName, ...] = (
    "shrink_retrieval",
    "clear_tool_results",
    "compress_history",
    "ask_user",
    "archive_user_text",
    "refuse",
)
_SKILL_LOADERS = ("skill", "use_skill", "load_skill", "read_skill", "activate_skill", "skill_view")


def _split_order(given: Any) -> Any:
    items = [given] if isinstance(given, str) else given
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return given
    return [cut for item in items for cut in item.split("_then_")]


def _share(given: Any) -> Any:
    return float(given[:-1]) / 100 if isinstance(given, str) and given.endswith("%") else given


_Word = Annotated[str, Field(min_length=1)]
_Tag = Annotated[
    str,
    Field(pattern=r"^[A-Za-z][\w:.-]*$"),
    BeforeValidator(lambda tag: tag.strip("<>") if isinstance(tag, str) else tag),
]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class Quotas(_Section):
    """The most tokens for each pool. A pool without a quota is limited by the budget alone."""

    system_schema: PositiveInt | None = None
    user_constraints: PositiveInt | None = None
    tool_results: PositiveInt | None = None
    retrieval: PositiveInt | None = None
    history: PositiveInt | None = None


class SummaryConfig(_Section):
    model: str | None = None
    """The served model that writes summaries. The default is the conversation's own."""
    every_turns: int = Field(default=10, ge=8, le=12)
    """How often older turns give way to a summary, even within the budget."""
    max_tokens: int = Field(default=512, ge=32)
    """The longest summary. Never more than an eighth of the budget."""


class ToolGroup(_Section):
    tools: list[_Word] = Field(min_length=1)
    """The names of the tools that are offered only once the group is chosen."""
    keywords: list[_Word] = []
    """A user message that holds one of these chooses the group, in any letter case."""


class BudgetConfig(_Section):
    """How much of a model's window a prompt may take, and what goes when it takes more."""

    window: PositiveInt | None = None
    """Tokens for prompt and reply together. The model's own is the default and the most."""
    reserve_output: int | None = Field(default=None, ge=0)
    """Tokens kept free for the reply. The default is an eighth of the window, at most 16,384."""
    mode: Mode = Mode.TRIM
    """For a request over the budget: `trim` cuts it, `reject` refuses it, `observe` forwards it
    and reports what `trim` would save, `off` only counts it."""
    pools: Quotas = Quotas()
    borrow: bool = False
    """Lets a pool pass its quota for as long as the total fits."""
    trigger: Annotated[
        float, Field(ge=0.1, le=1), BeforeValidator(_share, json_schema_input_type=float | str)
    ] = 1
    """The share of the budget at which cutting starts, such as 0.7 or `70%`."""
    on_overflow: Annotated[
        list[CutName], BeforeValidator(_split_order, json_schema_input_type=str | list[str])
    ] = []
    """What gives way first: a list of steps, steps joined by `_then_`, or `tiers`. Those not named
    follow in the order shrink_retrieval, clear_tool_results, compress_history, ask_user,
    archive_user_text, refuse. `tiers_then_refuse` is `tiers` without archive_user_text."""
    recall: bool = True
    """Quotes the cut text that best matches the user's newest message, beside that message."""
    trim_on_miss: bool = False
    """Cuts an evicted conversation deeper than its budget while the caches are full. Only the
    gateway does this."""
    keep_tools: list[_Word] = list(_SKILL_LOADERS)
    """Tools whose results are instructions, and are pinned. Letter case does not matter."""
    retrieval_tools: list[_Word] = []
    """Tools whose results are retrieved text."""
    retrieval_tags: list[_Tag] = []
    """Tags that enclose retrieved text, such as `context`."""
    search_documents: bool = False
    """Replaces a long retrieved document with the passages that match the question."""
    summaries: SummaryConfig | None = None
    """Has a worker summarise older turns. `true` takes the defaults."""
    ask_user: bool = False
    """Asks which earlier messages may go, when the user's own words no longer fit."""
    tool_groups: dict[_Word, ToolGroup] = {}
    """Groups of tools, by name, that a header or a keyword chooses."""
    tool_descriptions: dict[_Word, str] = {}
    """Descriptions to send in place of the client's, by tool name."""

    @field_validator("summaries", mode="before", json_schema_input_type=SummaryConfig | bool | None)
    @classmethod
    def _switch(cls, given: Any) -> Any:
        return {} if given is True else None if given is False else given

    @field_validator("on_overflow")
    @classmethod
    def _each_once(cls, cuts: list[CutName]) -> list[CutName]:
        if len(set(cuts)) < len(cuts):
            raise ValueError("a step is named twice")
        if "tiers" in cuts and cuts not in (["tiers"], ["tiers", "refuse"]):
            raise ValueError("tiers is a whole order, and only refuse may follow it")
        return cuts

    @property
    def order(self) -> tuple[CutName, ...]:
        """Returns the cuts that are switched on, in order, up to `refuse`."""
        named = self.on_overflow
        if named == ["tiers", "refuse"]:
            named = ["tiers", *(cut for cut in DEFAULT_ORDER if cut != "archive_user_text")]
        cuts = list(dict.fromkeys((*named, *DEFAULT_ORDER)))
        return tuple(s for s in cuts[: cuts.index("refuse")] if s != "ask_user" or self.ask_user)
