"""Choose the worker that already holds a prompt's prefix. No I/O: time is an argument."""

from router.cache import Cache
from router.config import RoutingConfig
from router.errors import NoWorkerError
from router.lease import Lease
from router.prefix import Prefix, cache_scope
from router.reports import Capacity, Load, WorkerStats
from router.router import RETRY_SECONDS, Router

__all__ = [
    "RETRY_SECONDS",
    "Cache",
    "Capacity",
    "Lease",
    "Load",
    "NoWorkerError",
    "Prefix",
    "Router",
    "RoutingConfig",
    "WorkerStats",
    "cache_scope",
]
