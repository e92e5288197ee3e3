"""The warm policy's parameters are constants, not settings."""

from math import inf
from typing import NamedTuple


class Tolerance(NamedTuple):
    """A tolerance says how much busier than its peers an engine may be and stay a candidate."""

    share_of_mean_requests: float
    queue_seconds: float
    utilization: float


class WarmParams(NamedTuple):
    hit_tolerance: float = 1 / 8
    """A hit is as good as the best one if it is shorter by at most this share of the prompt."""
    popularity_window: int = 16
    """A prefix's popularity is judged over this many new conversations for each engine."""
    overload_factor: float = 1.5
    overload_margin_requests: int = 2
    """An engine is overloaded past factor * mean requests + margin. A small mean is noisy."""
    tokens_per_excess_request: int = 1024
    """Leaving an overloaded engine is worth this much prefill for each request of overload."""

    tolerance: Tolerance = Tolerance(0.25, 0.05, 0.0)
    replica_tolerance: Tolerance = Tolerance(2.0, 1.0, inf)
    """Replicas tolerate more, because only the rendezvous order lets them agree on an engine."""
    low_utilization: float = 0.25
    """A cache that is no fuller than this always has room for a new conversation."""

    payback_turns: int = 3
    """A migration must save its own prefill within this many turns."""
    target_load_factor: float = 2
    """A migration's target may have up to this multiple of its source's requests."""
    replica_headroom: float = 0.1
    """This share of a target's cache is left free for the migrations of other replicas."""
    replica_min_utilization: float = 0.7
    replica_imbalance: float = 1.15
    """Replicas migrate only what lies past that utilization and past this multiple of the mean."""


PARAMS = WarmParams()
