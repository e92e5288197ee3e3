"""The `prices` section of the config file."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Prices(BaseModel):
    """What a million tokens cost, in any one currency."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    input: Price = 0
    """Prompt tokens that a worker computes."""
    cached_input: Price = 0
    """Prompt tokens that a worker finds in its cache."""
    output: Price = 0
    """Generated tokens."""
