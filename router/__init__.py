"""Choose the worker that already holds a prompt's prefix. No I/O: time is an argument."""

from router.config import RoutingConfig
from router.errors import NoWorkerError
from router.lease import Lease
from router.prefix import Prefix
from router.router import Router
from router.worker import Capacity, Load, WorkerStats

__all__ = [
    "Capacity",
    "Lease",
    "Load",
    "NoWorkerError",
    "Prefix",
    "Router",
    "RoutingConfig",
    "WorkerStats",
]
