"""A routing policy chooses an engine. Add a new one to `POLICIES` and to `RoutingConfig.policy`."""

from collections.abc import Callable, Mapping

from router.policies.base import Policy
from router.policies.baselines import LeastLoaded, PrefixHash, RoundRobin
from router.policies.warm.policy import WarmPolicy

POLICIES: Mapping[str, Callable[[], Policy]] = {
    "warm": WarmPolicy,
    "round_robin": RoundRobin,
    "least_loaded": LeastLoaded,
    "prefix_hash": PrefixHash,
}
