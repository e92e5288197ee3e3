"""A weighted alias divides conversations among its sides, by weighted rendezvous hashing."""

import math
from collections.abc import Mapping

from xxhash import xxh3_64_intdigest

from gateway.config import Config
from gateway.tenants.tenant import Tenant

_HASH_BITS = 52


def usable_sides(config: Config, alias: str, tenant: Tenant) -> dict[str, float]:
    """Return the weights of the sides that a tenant may use, which are none for any other name."""
    weights = config.weighted_aliases.get(alias, {})
    usable = {m: w for m, w in weights.items() if tenant.may_use(alias) or tenant.may_use(m)}
    return usable if any(usable.values()) else {}


def choose_side(weights: Mapping[str, float], conversation: bytes) -> str:
    """Return a conversation's side. Raising one weight moves conversations to that side alone."""
    seed = xxh3_64_intdigest(conversation)

    def score(side: str) -> float:
        drawn = xxh3_64_intdigest(side.encode(), seed) >> (64 - _HASH_BITS)
        return weights[side] / -math.log((drawn + 0.5) / 2**_HASH_BITS)

    return max(weights, key=score)


def heaviest_side(weights: Mapping[str, float]) -> str:
    return max(sorted(weights), key=weights.__getitem__)
