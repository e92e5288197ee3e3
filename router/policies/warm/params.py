"""The warm policy's parameters are constants, not settings."""

from typing import NamedTuple


class WarmParams(NamedTuple):
    queue_weight: float = 0.2
    """A token that is queued ahead costs this much: it delays the request, but adds no work."""
    offloaded_weight: float = 0.2
    """Loading a token from the CPU tier costs this share of computing it."""
    request_tokens: float = 32
    """Each open request costs this much on an engine with the mean load, and more past it."""
    home_hit_rate: float = 0.05
    """A conversation's home has at least this chance to hold what its index does not show."""
    popularity_window: int = 16
    """A prefix's popularity is judged over this many new conversations for each engine."""
    max_rivals: int = 16
    """In a larger pool, only this many engines besides the home are priced in full."""

    disagreement_prompts: float = 2
    disagreement_tokens: int = 4096
    """Without KV events, a replica pays this to leave a home that the others go on using."""
    replica_min_utilization: float = 0.7
    replica_imbalance: float = 1.15
    """Such replicas migrate only what is past that utilization and this multiple of the mean."""
    target_load_factor: float = 2
    """Their migration's target may have up to this multiple of its source's requests."""


PARAMS = WarmParams()
