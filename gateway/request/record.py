"""What happened to one request. Each phase fills in its part."""

from dataclasses import dataclass, field

from budget import Cut, Pool, PoolUse
from gateway.config.prices import Prices
from router import Usage

CLIENT_LEFT = 499


@dataclass(frozen=True, slots=True)
class Count:
    """The gateway's count, and what the fit did."""

    original_tokens: int
    prompt_tokens: int
    budget_tokens: int
    exact: bool = True
    mode: str = ""
    cuts: tuple[Cut, ...] = ()
    reserve_tokens: int = 0


@dataclass(slots=True)
class Outcome:
    route: str
    started_at: float
    status: int = CLIENT_LEFT
    error: str | None = None
    model: str = ""
    tenant: str = ""
    prices: Prices | None = None
    count: Count | None = None
    pools: dict[Pool, PoolUse] = field(default_factory=dict)
    worker: str | None = None
    attempts: int = 0
    predicted_cached_tokens: int = 0
    best_cached_tokens: int = 0
    first_byte_at: float | None = None
    events: int = 0
    usage: Usage | None = None
    response_id: str | None = None
