"""The `routing` section of the config file chooses a policy and sets its limits."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class RoutingConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    policy: Literal["warm", "round_robin", "least_loaded", "prefix_hash"] = "warm"
    """How a worker is chosen. The others are baselines to compare `warm` with."""
    max_wait_seconds: float = Field(default=2, ge=0, le=60)
    """A request waits for room in an overfull cache only while its first token can still come
    within this time. 0 turns waiting off."""
    offload_tokens: int = Field(default=0, ge=0)
    """How many tokens of KV each engine keeps in CPU memory. 0 reads or learns it."""
