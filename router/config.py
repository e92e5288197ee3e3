"""The `routing` section of the config file."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class RoutingConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    policy: Literal["warm", "round_robin", "least_loaded", "prefix_hash"] = Field(
        default="warm",
        description="How a worker is chosen. `warm` weighs cached tokens against load; "
        "the others are baselines to compare it with.",
    )
