"""The router chooses the worker that already holds a prompt's prefix.

It does no I/O and reads no clock: time is an argument. Start at `router.router`.
"""

# Every import is an export.
# ruff: noqa: F401
# mypy: implicit-reexport

from router.changes import Change
from router.config import RoutingConfig
from router.hashing import BLOCK_TOKENS, Prefix, cache_scope
from router.kv import events as kv_events
from router.lease import Lease
from router.policies.prefill import SplitMode
from router.reports import Capacity, Forecast, Usage, WorkerLoad, WorkerStats
from router.router import NoWorkerError, Router
