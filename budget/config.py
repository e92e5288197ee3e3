"""The `context_budget` section of the config file."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field


class Mode(StrEnum):
    """What happens to a request that is over the budget."""

    TRIM = "trim"
    REJECT = "reject"
    OBSERVE = "observe"
    OFF = "off"


class BudgetConfig(BaseModel):
    """How much of a model's window a prompt may take."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    window: int | None = Field(
        default=None,
        gt=0,
        description="Tokens for prompt and reply together. The model's own window is the "
        "default and the most that is used.",
    )
    reserve_output: int | None = Field(
        default=None,
        ge=0,
        description="Tokens kept free for the reply. The default is one eighth of the window, "
        "at most 16,384.",
    )
    mode: Mode = Field(
        default=Mode.TRIM,
        description="For a request over the budget: `trim` cuts it, `reject` refuses it, "
        "`observe` forwards it and reports what `trim` would save, `off` only counts it.",
    )
